// Walks a tree from its root, and hands each part's share down to where it is dealt.
#include "headrace/compat/tf_data/importer/dataset.h"

#include <algorithm>

#include "headrace/compat/tf_data/importer/builders.h"
#include "headrace/compat/tf_data/importer/recipe.h"
#include "headrace/pipeline/cursors.h"

namespace headrace::compat::importer {
namespace {

using Flow = Kind::Flow;

// Of a tree's datasets, times the copies of it that may be open at once.
constexpr uint64_t kOpenMax = 1 << 16;

bool Is(const Dataset& dataset, std::string_view op) { return dataset.step->kind->op == op; }

bool IsDealt(Share share) { return share == Share::kRows || share == Share::kNames; }

// Like the counter of enumerate(), it is whole in every part.
bool IsReplicated(const Dataset& dataset) {
  if (dataset.step->kind->flow == Flow::kIndexed) return dataset.Flag("replicate_on_split");
  return dataset.step->kind->flow == Flow::kUnchanged && IsReplicated(*dataset.inputs[0]);
}

bool ReadsFiles(const Step& step) {
  return std::ranges::any_of(step.callees, [](const Step::Callee& callee) {
    return callee.recipe && callee.recipe->reads_files();
  });
}

// Whether dealing its inputs' elements, or its own as a source, comes to dealing its output.
bool PassesDeal(const Dataset& dataset, Share share) {
  const Flow flow = dataset.step->kind->flow;
  if (Is(dataset, "AssertCardinalityDataset")) return false;  // It must see all, to count them.
  if (flow == Flow::kShuffle) return share == Share::kNames;
  return flow != Flow::kReader && flow != Flow::kOther;
}

Share ShareOfInput(const Dataset& dataset, size_t input, Share share) {
  if (share == Share::kFiles && ReadsFiles(*dataset.step)) return Share::kNames;
  if (share == Share::kHinted && Is(dataset, "ShardDataset") && dataset.Int(0) == kShardHint) {
    return Share::kWhole;
  }
  if (share != Share::kSources) return share;
  if (Is(dataset, "DirectedInterleaveDataset") && input == 0) return Share::kWhole;
  if (!Is(dataset, "ZipDataset")) return share;
  if (IsReplicated(*dataset.inputs[input])) return Share::kWhole;
  // Rows stay aligned only if the same are taken of each input.
  const auto dealt =
      std::ranges::count_if(dataset.inputs, [](const auto& each) { return !IsReplicated(*each); });
  return dealt > 1 ? Share::kRows : share;
}

StatusOr<Share> ShareOfSource(const Dataset& dataset, Share share) {
  if (share == Share::kHinted) return Share::kWhole;
  if (share == Share::kSources) return IsReplicated(dataset) ? Share::kWhole : Share::kRows;
  if (share != Share::kFiles) return share;
  if (dataset.step->kind->flow == Flow::kReader || dataset.Flag("is_files")) return Share::kRows;
  return Error(StatusCode::kNotFound, "sharding by FILE needs files, but this source has none; ",
               "use DATA, FILE_OR_DATA or DYNAMIC");
}

// Every part computes all of it, and keeps its own.
StatusOr<Built> BuildAndDeal(const Dataset& dataset, Scope scope) {
  scope.share = Share::kWhole;
  HR_ASSIGN_OR_RETURN(Built built, Build(dataset, scope));
  built.open = scope.rotates
                   ? SelectInTurn(std::move(built.open), scope.part->count)
                   : SelectEvery(std::move(built.open), scope.part->index, scope.part->count);
  built.parts_max = PartsFor(built.cardinality);
  built.rotates = scope.rotates;
  return built;
}

StatusOr<Built> BuildSource(const Dataset& dataset, Scope scope) {
  HR_ASSIGN_OR_RETURN(scope.share, ShareOfSource(dataset, scope.share));
  Inputs none;
  HR_ASSIGN_OR_RETURN(Built built, dataset.step->kind->build(dataset, none, scope));
  if (!IsDealt(scope.share)) return built;
  const bool is_reader = dataset.step->kind->flow == Flow::kReader;
  built.parts_max = PartsFor(is_reader ? ops::Count(dataset.args[0]) : built.cardinality);
  built.rotates = scope.rotates;
  return built;
}

// What the inputs' deals allow together.
Built Combine(const Dataset& dataset, const Inputs& inputs, Share share) {
  const bool all_need_some = share == Share::kFiles || Is(dataset, "ZipDataset");
  Built all;
  for (const Built& input : inputs) {
    if (input.parts_max == 0) continue;
    all.rotates = input.rotates && (all.rotates || all.parts_max == 0);
    all.parts_max = all_need_some && all.parts_max > 0 ? std::min(all.parts_max, input.parts_max)
                                                       : std::max(all.parts_max, input.parts_max);
  }
  return all;
}

}  // namespace

StatusOr<Built> Build(const Dataset& dataset, const Scope& scope) {
  const Kind& kind = *dataset.step->kind;
  const auto named = [&](StatusOr<Built> built) -> StatusOr<Built> {
    if (built.ok()) return built;
    return graph::AtNode(dataset.step->node, built.status());
  };
  if (scope.depth > kDepthMax) {
    return named(InvalidArgument("datasets may be stacked at most ", kDepthMax, " deep"));
  }
  if (dataset.size * scope.copies > kOpenMax) {
    return named(InvalidArgument("at most ", kOpenMax, " datasets may be open at once; ",
                                 "lower the cycle lengths, or use fewer datasets"));
  }
  if (IsDealt(scope.share) && !PassesDeal(dataset, scope.share)) {
    return BuildAndDeal(dataset, scope);
  }
  if (dataset.inputs.empty()) return named(BuildSource(dataset, scope));

  const bool passes_faults = kind.flow == Flow::kUnchanged || kind.flow == Flow::kOneToOne;
  Inputs inputs;
  for (size_t i = 0; i < dataset.inputs.size(); ++i) {
    Scope below = scope;
    below.share = ShareOfInput(dataset, i, scope.share);
    below.keeps_faults |= Is(dataset, "IgnoreErrorsDataset");
    if (Is(dataset, "IgnoreErrorsDataset")) below.logs_faults = dataset.Flag("log_warning");
    below.is_cut |=
        Is(dataset, "TakeDataset") || Is(dataset, "SkipDataset") || Is(dataset, "ShardDataset");
    below.stage = MixKey(scope.stage, i);
    ++below.depth;
    HR_ASSIGN_OR_RETURN(Built input, Build(*dataset.inputs[i], below));
    if (below.keeps_faults && !passes_faults) {
      input.open = DropFaults(std::move(input.open), below);
      if (input.cardinality != kInfinite) input.cardinality = kUnknown;
    }
    inputs.push_back(std::move(input));
  }
  const Built below = Combine(dataset, inputs, scope.share);
  HR_ASSIGN_OR_RETURN(Built built, named(kind.build(dataset, inputs, scope)));
  if (built.parts_max == 0) {
    built.parts_max = below.parts_max;
    built.rotates = below.rotates;
  }
  return built;
}

StatusOr<std::unique_ptr<Running>> Running::Start(DatasetPtr dataset, const Scope& scope,
                                                  uint64_t pass) {
  auto running = std::make_unique<Running>();
  HR_ASSIGN_OR_RETURN(Built built, Build(*dataset, scope));
  running->dataset_ = std::move(dataset);
  running->open_ = std::move(built.open);
  running->cursor_ = running->open_(scope.part->index, pass);
  return running;
}

Scope InnerScope(const Scope& outer, uint64_t key) {
  Scope inner = outer;
  inner.share = Share::kWhole;
  inner.is_inner = true;
  inner.stage = MixKey(outer.stage, key, 0);
  ++inner.depth;
  return inner;
}

}  // namespace headrace::compat::importer
