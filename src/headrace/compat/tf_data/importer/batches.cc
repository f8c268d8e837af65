// The ops that stack elements.
#include <algorithm>

#include "headrace/compat/tf_data/importer/builders.h"
#include "headrace/compat/tf_data/importer/replayable_input.h"
#include "headrace/pipeline/cursors.h"
#include "headrace/stages/batcher.h"
#include "headrace/tensor/pad.h"
#include "headrace/tensor/stack.h"

namespace headrace::compat::importer {
namespace {

// How one component is padded.
struct Pad {
  Shape shape;  // -1: as the largest in the batch.
  Tensor item;
};

using Column = std::vector<const Tensor*>;

StatusOr<Tensor> PadAndStack(const Column& rows, const Pad& pad, const ops::Device& device) {
  const DType dtype = pad.item.dtype();
  const auto [row_shape, misfit] = FindPaddedShape(rows, dtype, pad.shape);
  if (misfit) {
    const Tensor& row = *rows[*misfit];
    const bool is_larger = row.shape().size() == row_shape.size();
    return Error(is_larger ? StatusCode::kDataLoss : StatusCode::kInvalidArgument, row.Describe(),
                 " cannot be padded to ", DTypeName(dtype), ops::Describe(pad.shape));
  }
  const Shape shape = ops::Joined({std::ssize(rows)}, row_shape);
  HR_RETURN_IF_ERROR(ops::CheckShape(shape));
  const size_t item_bytes = pad.item.ByteSize() + pad.item.strings().size_bytes();
  if (static_cast<uint64_t>(ops::Count(shape)) > kHeldBytesMax / item_bytes) {
    return Error(StatusCode::kResourceExhausted, "a batch of ", ShapeText(shape), " is too large");
  }
  return StackPadded(rows, row_shape, pad.item, *device.allocator);
}

// Stacks elements by TensorFlow's rules, and with its error codes.
class Collate final : public Function {
 public:
  Collate(std::string op, std::vector<Pad> pads, const ops::Device& device)
      : op_(std::move(op)), pads_(std::move(pads)), device_(device) {}

  StatusOr<Element> Map(const Element& value, uint64_t /*key*/) const override {
    const std::vector<Element>& rows = Components(value);
    const size_t width = pads_.empty() ? Components(rows[0]).size() : pads_.size();
    for (const Element& row : rows) {
      if (Components(row).size() == width) continue;
      return InvalidArgument("an element has ", Components(row).size(), " components, not ", width);
    }
    Nest batch{.kind = Nest::Kind::kTuple};
    for (size_t i = 0; i < width; ++i) {
      StatusOr<Element> stacked = StackComponent(rows, i);
      if (!stacked.ok()) return WithContext(stacked.status(), absl::StrCat("component ", i));
      batch.items.push_back(*std::move(stacked));
    }
    return Element(std::move(batch));
  }

  StatusOr<bool> Test(const Element&, uint64_t) const override { return OnlyCollates(); }
  StatusOr<std::unique_ptr<Generator>> Expand(const Element&, uint64_t) const override {
    return OnlyCollates();
  }
  std::string Name() const override { return op_; }
  std::string DescribeInput(uint64_t /*index*/) const override { return ""; }

 private:
  static Status OnlyCollates() { return Error(StatusCode::kInternal, "it only makes batches"); }

  StatusOr<Element> StackComponent(const std::vector<Element>& rows, size_t index) const {
    Column column;
    column.reserve(rows.size());
    for (const Element& row : rows) column.push_back(Components(row)[index].As<Tensor>());
    if (!pads_.empty()) {
      HR_ASSIGN_OR_RETURN(Tensor batch, PadAndStack(column, pads_[index], device_));
      return Element(std::move(batch));
    }
    std::vector<Element> copies;
    copies.reserve(rows.size());
    std::vector<Element*> items;
    for (const Tensor* row : column) {
      if (row->dtype() != column[0]->dtype() || row->shape() != column[0]->shape()) {
        return InvalidArgument("it is ", column[0]->Describe(), " in the first element but ",
                               row->Describe(), " in element ", items.size(),
                               "; give them one shape, or use padded_batch()");
      }
      items.push_back(&copies.emplace_back(*row));
    }
    HR_RETURN_IF_ERROR(ops::CheckShape(ops::Joined({std::ssize(rows)}, column[0]->shape())));
    return Stack(items, *device_.allocator, [](size_t row) { return absl::StrCat("row ", row); });
  }

  std::string op_;
  std::vector<Pad> pads_;  // None: nothing is padded.
  const ops::Device& device_;
};

// Limits the bytes of one batch. The batch size itself has no limit, since users pass a huge one to
// get all elements at once.
class BoundedCursor final : public StageCursor {
 public:
  explicit BoundedCursor(CursorPtr input) : StageCursor(std::move(input)) {}

  Status Read(size_t count, Samples& out, const Context& context) override {
    const Window limits{count, kHeldBytesMax};
    HR_ASSIGN_OR_RETURN(const uint64_t bytes, ReadChunk(input(), limits, out, context));
    if (bytes < kHeldBytesMax) return {};
    return Error(StatusCode::kResourceExhausted, "the elements of one batch take more than ",
                 kHeldBytesMax, " bytes; lower the batch size");
  }
};

// The op's first argument is the batch size, and its last is drop_remainder.
StatusOr<BuiltDataset> Batched(const Dataset& dataset, BuiltDataset input, const Scope& scope,
                               std::vector<Pad> pads = {}) {
  const int64_t size = dataset.Int(0);
  const bool drops = dataset.Bool(dataset.args.size() - 1);
  if (size <= 0) return InvalidArgument("the batch size must be positive, not ", size);
  const Runtime& runtime = scope.part->runtime;
  Batcher batcher{
      .size = static_cast<uint64_t>(size),
      .remainder = drops ? Batcher::Remainder::kDrop : Batcher::Remainder::kKeep,
      .collate = std::make_shared<Collate>(dataset.node().op, std::move(pads), runtime.device()),
      .describer = runtime};
  const int64_t all = input.cardinality;
  return BuiltDataset{
      BatchLane(WrapCursor<BoundedCursor>(std::move(input.open)), std::move(batcher)),
      all < 0 ? all : all / size + (all % size > 0 && !drops ? 1 : 0)};
}

}  // namespace

StatusOr<BuiltDataset> BuildBatch(const Dataset& dataset, Inputs& inputs, const Scope& scope) {
  return Batched(dataset, std::move(inputs[0]), scope);
}

StatusOr<BuiltDataset> BuildPaddedBatch(const Dataset& dataset, Inputs& inputs,
                                        const Scope& scope) {
  const size_t width = ops::AttrReader(dataset.node().attrs).Types("Toutput_types").size();
  if (dataset.args.size() != 2 * width + 2) {
    return InvalidArgument("it needs a shape and a padding value for each component");
  }
  std::vector<Pad> pads;
  for (size_t i = 0; i < width; ++i) {
    HR_ASSIGN_OR_RETURN(Shape shape, ops::FewInts(dataset.args[1 + i], "a padded shape"));
    const Tensor& item = dataset.args[1 + width + i];
    HR_RETURN_IF_ERROR(ops::CheckRank(item, 0, "a padding value"));
    pads.push_back({std::move(shape), item});
  }
  return Batched(dataset, std::move(inputs[0]), scope, std::move(pads));
}

StatusOr<BuiltDataset> BuildMapAndBatch(const Dataset& dataset, Inputs& inputs,
                                        const Scope& scope) {
  HR_ASSIGN_OR_RETURN(BuiltDataset mapped, BuildMap(dataset, inputs, scope));
  if (scope.keeps_faults) mapped.open = DropFaults(std::move(mapped.open), scope);
  return Batched(dataset, std::move(mapped), scope);
}

StatusOr<BuiltDataset> BuildRebatch(const Dataset& dataset, Inputs& inputs, const Scope& scope) {
  if (ops::Count(dataset.args[0]) != 1) {
    return Error(StatusCode::kUnimplemented, "only a single batch size is supported");
  }
  HR_ASSIGN_OR_RETURN(BuiltDataset rows, BuildUnbatch(dataset, inputs, scope));
  return Batched(dataset, std::move(rows), scope);
}

}  // namespace headrace::compat::importer
