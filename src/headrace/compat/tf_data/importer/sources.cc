// The sources that have random access.
#include <algorithm>

#include "headrace/compat/tf_data/importer/builders.h"
#include "headrace/compat/tf_data/importer/dataset_ops.h"
#include "headrace/ops/philox.h"
#include "headrace/ops/tensors.h"

namespace headrace::compat::importer {
namespace {

struct Items {
  uint64_t count = 0;
  // Sets the value of the item that `sample.origin.index` names.
  std::function<Status(Sample&, uint64_t pass, const Context&)> load;
};

class IndexCursor final : public Cursor {
 public:
  IndexCursor(const Items& items, const Scope& scope, uint64_t pass)
      : items_(items),
        part_(*scope.part),
        indices_(scope, items.count, pass),
        pass_(pass),
        key_(MixKey(scope.stage, pass)) {}

  Status Read(size_t count, Samples& out, const Context& context) override {
    count = std::min<uint64_t>(count, indices_.size() - taken_);
    HR_RETURN_IF_ERROR(part_.Poll(context, count));
    for (; count > 0; --count) {
      Sample& sample = out.emplace_back();
      sample.origin.index = indices_[taken_++];
      sample.key = MixKey(key_, sample.origin.index);
      HR_RETURN_IF_ERROR(items_.load(sample, pass_, context));
    }
    return {};
  }

  void Save(Position& position) const override { position.push_back(taken_); }

  Status Restore(PositionReader& position, const Context& /*context*/) override {
    taken_ = position.Next();
    return taken_ <= indices_.size() ? Status() : PositionMismatch();
  }

 private:
  const Items& items_;
  Part& part_;
  ShardIndices indices_;
  uint64_t pass_;
  uint64_t key_;
  uint64_t taken_ = 0;
};

BuiltDataset IndexedOver(Items items, const Scope& scope) {
  const int64_t cardinality =
      items.count < INT64_MAX ? static_cast<int64_t>(items.count) : kInfinite;
  return {[items = std::move(items), scope](uint32_t, uint64_t pass) {
            return std::make_unique<IndexCursor>(items, scope, pass);
          },
          cardinality};
}

Status CheckRows(std::span<const Tensor> columns) {
  if (columns.empty()) return InvalidArgument("it has no components");
  for (const Tensor& column : columns) {
    if (column.shape().empty()) return InvalidArgument("a scalar has no rows");
    if (column.shape()[0] == columns[0].shape()[0]) continue;
    return InvalidArgument("all components must have as many rows, but there are ",
                           columns[0].Describe(), " and ", column.Describe());
  }
  return {};
}

StatusOr<BuiltDataset> BuildWindow(const Dataset& dataset, Inputs& /*inputs*/, const Scope& scope) {
  const auto load = [&dataset](Sample& sample, uint64_t, const Context&) {
    const Sample& held = dataset.window[sample.origin.index];
    sample.value = held.value;
    sample.origin = held.origin;
    return Status();
  };
  return IndexedOver({dataset.window.size(), load}, scope);
}

}  // namespace

StatusOr<BuiltDataset> BuildRange(const Dataset& dataset, Inputs& /*inputs*/, const Scope& scope) {
  const int64_t start = dataset.Int(0);
  const int64_t stop = dataset.Int(1);
  const int64_t step = dataset.Int(2);
  if (step == 0) return InvalidArgument("the step must not be zero");
  const __int128_t span = (static_cast<__int128_t>(stop) - start) * (step > 0 ? 1 : -1);
  const __int128_t stride = static_cast<__int128_t>(step) * (step > 0 ? 1 : -1);
  const auto count = static_cast<uint64_t>(span > 0 ? (span - 1) / stride + 1 : 0);

  const auto types = ops::AttrReader(dataset.node().attrs).Types("output_types");
  HR_ASSIGN_OR_RETURN(const DType dtype, DTypeOf(types.empty() ? ops::Type::kInt64 : types[0]));
  if (IsString(dtype)) return InvalidArgument("a range cannot be of strings");
  const ops::Device& device = scope.part->runtime.device();
  const auto load = [start, step, dtype, &device](Sample& sample, uint64_t,
                                                  const Context&) -> Status {
    Tensor value = ScalarOf(static_cast<int64_t>(start + sample.origin.index * step));
    if (dtype != DType::kInt64) {
      HR_ASSIGN_OR_RETURN(value, ops::Convert(device, value, dtype));
    }
    sample.value = TupleOf({&value, 1});
    return {};
  };
  BuiltDataset built = IndexedOver({count, load}, scope);
  if (stop == INT64_MAX && step > 0)
    built.cardinality = kInfinite;  // This is how counter() is written.
  return built;
}

StatusOr<BuiltDataset> BuildRandom(const Dataset& dataset, Inputs& /*inputs*/, const Scope& scope) {
  const uint64_t seed = dataset.Int(0);
  const uint64_t stream = dataset.Int(1);
  const bool varies = dataset.Flag("rerandomize_each_iteration");
  const auto load = [=](Sample& sample, uint64_t pass, const Context& context) {
    ops::Philox source(seed + (varies ? Scramble(pass) : 0), __uint128_t{stream} << 64);
    if (seed == 0 && stream == 0) source = {context.Key(sample.key, 0), 0};
    const Tensor value = ScalarOf(source.AtWord(sample.origin.index).Next());
    sample.value = TupleOf({&value, 1});
    return Status();
  };
  return IndexedOver({UINT64_MAX, load}, scope);
}

StatusOr<BuiltDataset> BuildSlices(const Dataset& dataset, Inputs& /*inputs*/, const Scope& scope) {
  HR_RETURN_IF_ERROR(CheckRows(dataset.args));
  const auto names = std::ranges::find_if(dataset.args, [](const Tensor& column) {
    return IsString(column.dtype()) && column.shape().size() == 1;
  });
  // Errors name a row by its first string, often a file name. The runtime keeps those strings for
  // ever, which is free for the graph's constants but not for an inner dataset's.
  const bool is_named = names != dataset.args.end() && !scope.is_inner;
  const uint64_t input = is_named ? scope.part->runtime.RegisterNames(*names) : 0;
  const auto load = [&dataset, input](Sample& sample, uint64_t, const Context&) {
    sample.origin.input = input;
    Nest row{.kind = Nest::Kind::kTuple};
    row.items.reserve(dataset.args.size());
    for (const Tensor& column : dataset.args) {
      row.items.emplace_back(column.Row(static_cast<int64_t>(sample.origin.index)));
    }
    sample.value = Element(std::move(row));
    return Status();
  };
  return IndexedOver({static_cast<uint64_t>(dataset.args[0].shape()[0]), load}, scope);
}

StatusOr<BuiltDataset> BuildTensors(const Dataset& dataset, Inputs& /*inputs*/,
                                    const Scope& scope) {
  const auto load = [&dataset](Sample& sample, uint64_t, const Context&) {
    sample.value = TupleOf(dataset.args);
    return Status();
  };
  return IndexedOver({1, load}, scope);
}

StatusOr<DatasetPtr> SlicesOf(const Sample& sample) {
  static const auto* const compiled = new CompiledNode{FindDatasetOp("TensorSliceDataset")};
  auto dataset = std::make_shared<Dataset>();
  dataset->compiled = compiled;
  for (const Element& column : Components(sample.value)) {
    dataset->args.push_back(*column.As<Tensor>());
  }
  HR_RETURN_IF_ERROR(CheckRows(dataset->args));
  return dataset;
}

DatasetPtr WindowOf(Samples samples) {
  static constexpr DatasetOp kKind = {"window", "", DatasetOp::Category::kIndexed, BuildWindow};
  static const auto* const compiled = new CompiledNode{&kKind};
  auto dataset = std::make_shared<Dataset>();
  dataset->compiled = compiled;
  dataset->window = std::move(samples);
  return dataset;
}

}  // namespace headrace::compat::importer
