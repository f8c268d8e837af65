// from_arrays: the rows of a tensor, or of a nest of tensors.
#include "headrace/pipeline/column_block.h"
#include "headrace/pipeline/registry.h"
#include "headrace/pipeline/value_digest.h"
#include "headrace/tensor/stack.h"

namespace headrace {
namespace {

Element Frozen(Element arrays) {
  if (auto* nest = arrays.As<Nest>()) {
    for (Element& item : nest->items) item = Frozen(std::move(item));
  } else {
    arrays.As<Tensor>()->Freeze();
  }
  return arrays;
}

class ArraySource final : public BlockSource {
 public:
  explicit ArraySource(const Element& arrays)
      : block_{.values = ColumnOfArrays(Frozen(arrays)), .lends_memory = true} {}

 private:
  Status Locate(std::span<RowRef> rows, Allocator&, const Context&) const override {
    // The source outlives its rows, so they need no count of owners, for which threads would vie.
    const std::shared_ptr<const ColumnBlock> unowned(std::shared_ptr<void>(), &block_);
    for (RowRef& row : rows) {
      row.block = unowned;
      row.number = row.origin.index;
    }
    return {};
  }

  ColumnBlock block_;
};

void IdentifyArrays(v1::Source& source, const Attachments& attachments, v1::ValueDigest& values) {
  const StatusOr<const Element*> columns = attachments.ConstantAt(source.arrays().constant());
  if (columns.ok()) AddToDigest(**columns, values);
}

StatusOr<Source> BuildArrays(SourceSetup& setup) {
  HR_ASSIGN_OR_RETURN(const Element* columns, setup.ConstantAt(setup.source.arrays().constant()));
  HR_ASSIGN_OR_RETURN(const int64_t rows, CountRows(*columns));
  if (std::cmp_not_equal(rows, setup.source.length())) return MismatchedData();
  return AsSource(std::make_shared<ArraySource>(*columns));
}

const bool kArraysRegistered = RegisterSource(v1::Source::kArrays, {
                                                                       .name = "from_arrays",
                                                                       .access = Access::kRandom,
                                                                       .has_files = false,
                                                                       .identify = IdentifyArrays,
                                                                       .build = BuildArrays,
                                                                   });

}  // namespace
}  // namespace headrace
