// Builds a tree from its root. Sharding is pushed as far down as it can go, so that a part does not
// compute what it would then drop.
#include "headrace/compat/tf_data/importer/dataset.h"

#include <algorithm>

#include "headrace/compat/tf_data/importer/builders.h"
#include "headrace/compat/tf_data/importer/functions.h"
#include "headrace/pipeline/cursors.h"
#include "headrace/tensor/varint.h"

namespace headrace::compat::importer {
namespace {

using Category = DatasetOp::Category;

// The datasets in a tree, times the copies of that tree that may be open at once.
constexpr uint64_t kOpenMax = 1 << 16;

bool Is(const Dataset& dataset, std::string_view op) { return dataset.op().name == op; }

bool IsByElement(ShardBy shard_by) {
  return shard_by == ShardBy::kElement || shard_by == ShardBy::kFileName;
}

// Whether every part must get all of it, as with the counter that enumerate() zips in.
bool IsReplicated(const Dataset& dataset) {
  if (dataset.op().category == Category::kIndexed) return dataset.Flag("replicate_on_split");
  return dataset.op().category == Category::kUnchanged && IsReplicated(*dataset.inputs[0]);
}

bool ReadsFiles(const CompiledNode& compiled) {
  return std::ranges::any_of(compiled.callees, [](const Callee& callee) {
    return callee.dataset_function && callee.dataset_function->reads_files();
  });
}

// Whether taking every nth element of its inputs gives every nth of its output. That holds for
// map(), but not for batch() or filter(). A source with random access can skip elements itself.
bool CanPushShardingInto(const Dataset& dataset, ShardBy shard_by) {
  const Category category = dataset.op().category;
  if (Is(dataset, "AssertCardinalityDataset")) return false;  // It counts all elements.
  if (category == Category::kShuffle) return shard_by == ShardBy::kFileName;
  return category != Category::kReader && category != Category::kOther;
}

ShardBy ShardingOfInput(const Dataset& dataset, size_t input, ShardBy shard_by) {
  if (shard_by == ShardBy::kFile && ReadsFiles(*dataset.compiled)) return ShardBy::kFileName;
  if (shard_by == ShardBy::kHint && Is(dataset, "ShardDataset") && dataset.Int(0) == kShardHint) {
    return ShardBy::kNone;
  }
  if (shard_by != ShardBy::kSource) return shard_by;
  if (Is(dataset, "DirectedInterleaveDataset") && input == 0) return ShardBy::kNone;
  if (!Is(dataset, "ZipDataset")) return shard_by;
  if (IsReplicated(*dataset.inputs[input])) return ShardBy::kNone;
  // Zipped elements stay aligned only if every input is sharded by element.
  const auto sharded =
      std::ranges::count_if(dataset.inputs, [](const auto& each) { return !IsReplicated(*each); });
  return sharded > 1 ? ShardBy::kElement : shard_by;
}

StatusOr<ShardBy> ShardingOfSource(const Dataset& dataset, ShardBy shard_by) {
  if (shard_by == ShardBy::kHint) return ShardBy::kNone;
  if (shard_by == ShardBy::kSource)
    return IsReplicated(dataset) ? ShardBy::kNone : ShardBy::kElement;
  if (shard_by != ShardBy::kFile) return shard_by;
  if (dataset.op().category == Category::kReader || dataset.Flag("is_files"))
    return ShardBy::kElement;
  return Error(StatusCode::kNotFound, "sharding by FILE needs files, but this source has none; ",
               "use DATA, FILE_OR_DATA or DYNAMIC");
}

// For a dataset that sharding cannot be pushed into: each part computes all, and keeps its shard.
StatusOr<BuiltDataset> BuildThenShard(const Dataset& dataset, Scope scope) {
  scope.shard_by = ShardBy::kNone;
  HR_ASSIGN_OR_RETURN(BuiltDataset built, Build(dataset, scope));
  built.open = scope.rotates
                   ? SelectInTurn(std::move(built.open), scope.part->count)
                   : SelectEvery(std::move(built.open), scope.part->index, scope.part->count);
  built.parts_max = PartsFor(built.cardinality);
  built.rotates = scope.rotates;
  return built;
}

StatusOr<BuiltDataset> BuildSource(const Dataset& dataset, Scope scope) {
  HR_ASSIGN_OR_RETURN(scope.shard_by, ShardingOfSource(dataset, scope.shard_by));
  Inputs none;
  HR_ASSIGN_OR_RETURN(BuiltDataset built, dataset.op().build(dataset, none, scope));
  if (!IsByElement(scope.shard_by)) return built;
  const bool is_reader = dataset.op().category == Category::kReader;
  built.parts_max = PartsFor(is_reader ? ops::Count(dataset.args[0]) : built.cardinality);
  built.rotates = scope.rotates;
  return built;
}

// The `parts_max` and `rotates` of a dataset, from those of its inputs.
BuiltDataset CombineSharding(const Dataset& dataset, const Inputs& inputs, ShardBy shard_by) {
  const bool all_need_some = shard_by == ShardBy::kFile || Is(dataset, "ZipDataset");
  BuiltDataset all;
  for (const BuiltDataset& input : inputs) {
    if (input.parts_max == 0) continue;
    all.rotates = input.rotates && (all.rotates || all.parts_max == 0);
    all.parts_max = all_need_some && all.parts_max > 0 ? std::min(all.parts_max, input.parts_max)
                                                       : std::max(all.parts_max, input.parts_max);
  }
  return all;
}

}  // namespace

StatusOr<BuiltDataset> Build(const Dataset& dataset, const Scope& scope) {
  const DatasetOp& op = dataset.op();
  const auto named = [&](StatusOr<BuiltDataset> built) -> StatusOr<BuiltDataset> {
    if (built.ok()) return built;
    return graph::AtNode(dataset.node(), built.status());
  };
  if (scope.depth > kDepthMax) {
    return named(InvalidArgument("datasets may be stacked at most ", kDepthMax, " deep"));
  }
  if (dataset.size * scope.copies > kOpenMax) {
    return named(InvalidArgument("at most ", kOpenMax, " datasets may be open at once; ",
                                 "lower the cycle lengths, or use fewer datasets"));
  }
  if (IsByElement(scope.shard_by) && !CanPushShardingInto(dataset, scope.shard_by)) {
    return BuildThenShard(dataset, scope);
  }
  if (dataset.inputs.empty()) return named(BuildSource(dataset, scope));

  const bool passes_faults =
      op.category == Category::kUnchanged || op.category == Category::kOneToOne;
  Inputs inputs;
  for (size_t i = 0; i < dataset.inputs.size(); ++i) {
    Scope below = scope;
    below.shard_by = ShardingOfInput(dataset, i, scope.shard_by);
    below.keeps_faults |= Is(dataset, "IgnoreErrorsDataset");
    if (Is(dataset, "IgnoreErrorsDataset")) below.logs_faults = dataset.Flag("log_warning");
    below.is_sliced |=
        Is(dataset, "TakeDataset") || Is(dataset, "SkipDataset") || Is(dataset, "ShardDataset");
    below.stage = MixKey(scope.stage, i);
    ++below.depth;
    HR_ASSIGN_OR_RETURN(BuiltDataset input, Build(*dataset.inputs[i], below));
    if (below.keeps_faults && !passes_faults) {
      input.open = DropFaults(std::move(input.open), below);
      if (input.cardinality != kInfinite) input.cardinality = kUnknown;
    }
    inputs.push_back(std::move(input));
  }
  const BuiltDataset below = CombineSharding(dataset, inputs, scope.shard_by);
  HR_ASSIGN_OR_RETURN(BuiltDataset built, named(op.build(dataset, inputs, scope)));
  if (built.parts_max == 0) {
    built.parts_max = below.parts_max;
    built.rotates = below.rotates;
  }
  return built;
}

StatusOr<std::unique_ptr<DatasetIterator>> DatasetIterator::Start(DatasetPtr dataset,
                                                                  const Scope& scope,
                                                                  uint64_t pass) {
  auto iterator = std::make_unique<DatasetIterator>();
  HR_ASSIGN_OR_RETURN(BuiltDataset built, Build(*dataset, scope));
  iterator->dataset_ = std::move(dataset);
  iterator->open_ = std::move(built.open);
  iterator->cursor_ = iterator->open_(scope.part->index, pass);
  return iterator;
}

Scope InnerScope(const Scope& outer, uint64_t key) {
  Scope inner = outer;
  inner.shard_by = ShardBy::kNone;
  inner.is_inner = true;
  inner.stage = MixKey(outer.stage, key, 0);
  ++inner.depth;
  return inner;
}

std::vector<ops::Value> ArgumentsOf(const Element& element) {
  std::vector<ops::Value> args;
  args.reserve(Components(element).size());
  for (const Element& component : Components(element)) args.emplace_back(*component.As<Tensor>());
  return args;
}

Tensor ScalarOf(int64_t number) { return {DType::kInt64, {}, Buffer::CopyOf(RawBytes(number))}; }

Element TupleOf(std::span<const Tensor> tensors) {
  Nest tuple{.kind = Nest::Kind::kTuple};
  tuple.items.reserve(tensors.size());
  for (const Tensor& tensor : tensors) tuple.items.emplace_back(tensor);
  return Element(std::move(tuple));
}

}  // namespace headrace::compat::importer
