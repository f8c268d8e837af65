// from_arrays: the rows of a tensor, or of a nest of tensors.
#include "headrace/pipeline/registry.h"
#include "headrace/pipeline/value_digest.h"
#include "headrace/tensor/stack.h"

namespace headrace {
namespace {

class ArraySource final : public IndexedSource {
 public:
  explicit ArraySource(Element columns) : columns_(std::move(columns)) {}

 private:
  StatusOr<Element> Load(const Sample& sample, const Context&) const override {
    return SliceRow(columns_, static_cast<int64_t>(sample.origin.index));
  }

  Element columns_;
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
