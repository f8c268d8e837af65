#include "headrace/compat/tf_data/importer/importer.h"

#include <algorithm>

#include "headrace/compat/tf_data/importer/functions.h"

namespace headrace::compat {
namespace importer {
namespace {

using Division = v1::Division;
using Sharding = Division::Sharding;

// Replaces the codes that a tf.data client would retry for ever, or take for the end of the data.
Status ForClient(const Status& status) {
  const StatusCode code = status.code();
  if (code == StatusCode::kOutOfRange) return InvalidArgument(status.message());
  const bool is_retried = code == StatusCode::kUnavailable || code == StatusCode::kAborted ||
                          code == StatusCode::kCancelled;
  return is_retried ? Error(StatusCode::kInternal, status.message()) : status;
}

// Under OFF, each part has its own randomness. Under the other policies they all have the same, so
// that they agree on the order of the elements that they shard.
Scope RootScope(Part& part, Sharding sharding) {
  part.takes_hints = sharding == Division::HINT;
  switch (sharding) {
    case Division::DYNAMIC:
      return {.part = &part, .shard_by = ShardBy::kSource, .rotates = true};
    case Division::FILE:
      return {.part = &part, .shard_by = ShardBy::kFile};
    case Division::DATA:
      return {.part = &part, .shard_by = ShardBy::kElement};
    case Division::HINT:
      return {.part = &part, .shard_by = ShardBy::kHint};
    default:
      return {.part = &part, .stage = MixKey(0, part.index)};
  }
}

// Builds part 0 without reading it, to learn whether the policy applies. Not for FILE_OR_DATA.
StatusOr<BuiltDataset> TryPolicy(const Dataset& root, Runtime& runtime, Sharding sharding) {
  Part part{runtime};
  HR_ASSIGN_OR_RETURN(BuiltDataset built, Build(root, RootScope(part, sharding)));
  built.open = nullptr;
  if (built.parts_max == 0) built.parts_max = kAnyParts;
  return built;
}

// Checks the policy, and turns FILE_OR_DATA into FILE or DATA.
StatusOr<Sharding> ResolvePolicy(const Dataset& root, Runtime& runtime, Sharding asked,
                                 uint32_t parts) {
  const bool may_fall_back = asked == Division::FILE_OR_DATA;
  const Sharding sharding = may_fall_back ? Division::FILE : asked;
  const StatusOr<BuiltDataset> built = TryPolicy(root, runtime, sharding);
  if (built.ok() && (sharding != Division::FILE || built->parts_max >= parts)) return sharding;
  if (may_fall_back) return ResolvePolicy(root, runtime, Division::DATA, parts);
  HR_RETURN_IF_ERROR(built.status());
  return InvalidArgument("sharding by FILE needs a file for each of ", parts, " parts, but has ",
                         built->parts_max, "; use DATA or DYNAMIC");
}

bool RepeatsForEver(const Dataset& dataset) {
  return (dataset.op().name == "RepeatDataset" && dataset.Int(0) < 0) ||
         std::ranges::any_of(dataset.inputs,
                             [](const DatasetPtr& input) { return RepeatsForEver(*input); });
}

// See GraphFacts::counts_in_each_part.
bool CountsInEachPart(const Dataset& dataset, bool is_repeated = false) {
  const std::string_view op = dataset.op().name;
  const bool drops_remainder =
      dataset.op().signature.ends_with('b') && dataset.Bool(dataset.args.size() - 1);
  if (op.starts_with("Take") || op == "SkipDataset" || op == "ShardDataset" ||
      dataset.Flag("replicate_on_split") || (drops_remainder && !RepeatsForEver(dataset)) ||
      (is_repeated && op.starts_with("CacheDataset"))) {
    return true;
  }
  return std::ranges::any_of(dataset.inputs, [&](const DatasetPtr& input) {
    return CountsInEachPart(*input, is_repeated || op == "RepeatDataset");
  });
}

bool RepeatsInAFunction(const graph::Library& library) {
  return std::ranges::any_of(library, [](const auto& entry) {
    return std::ranges::count(entry.second->nodes, "RepeatDataset", &graph::Node::op) > 0;
  });
}

struct LoadedGraph {
  Runtime runtime;
  std::shared_ptr<const DatasetFunction> function;
  DatasetPtr root;
  Sharding sharding = Division::OFF;
  uint32_t parts = 1;
};

class PartCursor final : public Cursor {
 public:
  PartCursor(LoadedGraph& loaded, uint32_t index, uint64_t pass)
      : part_{loaded.runtime, index, loaded.parts},
        iterator_(DatasetIterator::Start(loaded.root, RootScope(part_, loaded.sharding), pass)) {}

  Status Read(size_t count, Samples& out, const Context& context) override {
    return Run(context, [&](Cursor& root) { return root.Read(count, out, context); });
  }

  void Save(Position& position) const override {
    if (iterator_.ok()) (*iterator_)->cursor().Save(position);
  }

  Status Restore(PositionReader& position, const Context& context) override {
    return Run(context, [&](Cursor& root) { return root.Restore(position, context); });
  }

 private:
  template <typename Work>
  Status Run(const Context& context, const Work& work) {
    part_.work_done = 0;
    const Status status = iterator_.ok() ? work((*iterator_)->cursor()) : iterator_.status();
    if (!status.ok()) HR_RETURN_IF_ERROR(context.Check());
    return ForClient(status);
  }

  Part part_;
  StatusOr<std::unique_ptr<DatasetIterator>> iterator_;
};

class Parts final : public Splits {
 public:
  explicit Parts(std::shared_ptr<LoadedGraph> loaded) : loaded_(std::move(loaded)) {}

  CursorPtr Open(uint64_t split, uint64_t pass) const override {
    return std::make_unique<PartCursor>(*loaded_, static_cast<uint32_t>(split), pass);
  }

 private:
  std::shared_ptr<LoadedGraph> loaded_;
};

StatusOr<Source> Load(std::string_view graph_def, const DataRoot& files, Sharding sharding,
                      uint32_t parts) {
  const std::shared_ptr<LoadedGraph> loaded(
      new LoadedGraph{.runtime = Runtime(files), .parts = parts});
  HR_ASSIGN_OR_RETURN(const DatasetGraph graph, ParseDatasetGraph(graph_def));
  HR_RETURN_IF_ERROR(FindUnsupportedOps(graph, nullptr));
  HR_ASSIGN_OR_RETURN(loaded->function, DatasetFunction::Compile(graph, loaded->runtime));
  HR_ASSIGN_OR_RETURN(loaded->root, loaded->function->Call({}, 0, {}));
  HR_ASSIGN_OR_RETURN(loaded->sharding,
                      ResolvePolicy(*loaded->root, loaded->runtime, sharding, parts));
  return Source{.describer = {loaded, &loaded->runtime}, .splits = std::make_shared<Parts>(loaded)};
}

StatusOr<GraphFacts> FindFacts(std::string_view graph_def, const DataRoot* files) {
  Runtime runtime{DataRoot()};
  HR_ASSIGN_OR_RETURN(const DatasetGraph graph, ParseDatasetGraph(graph_def));
  HR_RETURN_IF_ERROR(FindUnsupportedOps(graph, files));
  HR_ASSIGN_OR_RETURN(const auto function, DatasetFunction::Compile(graph, runtime));
  HR_ASSIGN_OR_RETURN(const DatasetPtr root, function->MakeWithoutCaptures());
  // HINT accepts the most, so an error under it is an error under every policy.
  HR_ASSIGN_OR_RETURN(const BuiltDataset hinted, TryPolicy(*root, runtime, Division::HINT));
  GraphFacts facts{
      .cardinality = hinted.cardinality,
      .compressed = graph.compressed,
      .counts_in_each_part = CountsInEachPart(*root) || RepeatsInAFunction(graph.library)};
  for (const Sharding sharding :
       {Division::OFF, Division::DYNAMIC, Division::FILE, Division::DATA, Division::HINT}) {
    const StatusOr<BuiltDataset> built = TryPolicy(*root, runtime, sharding);
    facts.parts_max[sharding] = built.ok() ? StatusOr<uint64_t>(built->parts_max) : built.status();
  }
  const bool has_files = facts.parts_max[Division::FILE].ok();
  facts.parts_max[Division::FILE_OR_DATA] =
      facts.parts_max[has_files ? Division::FILE : Division::DATA];
  return facts;
}

}  // namespace
}  // namespace importer

StatusOr<Source> GraphImporter::Import(const v1::Source& source,
                                       std::span<const Element> constants) const {
  const v1::Source::Imported& imported = source.imported();
  const Blob* graph =
      imported.graph() < constants.size() ? constants[imported.graph()].As<Blob>() : nullptr;
  if (!graph) return InvalidArgument("an imported source needs the bytes of its graph");
  if (source.length() == 0 || source.length() > UINT32_MAX ||
      !v1::Division::Sharding_IsValid(imported.sharding())) {
    return InvalidArgument("an imported source needs a sharding policy and a number of parts");
  }
  StatusOr<Source> loaded = importer::Load(graph->data.view(), files_, imported.sharding(),
                                           static_cast<uint32_t>(source.length()));
  if (!loaded.ok()) return importer::ForClient(loaded.status());
  return loaded;
}

StatusOr<uint64_t> GraphFacts::PartsMax(v1::Division::Sharding sharding) const {
  const auto found = parts_max.find(sharding);
  if (found == parts_max.end()) return InvalidArgument("the sharding policy is unknown");
  return found->second;
}

StatusOr<GraphFacts> Inspect(std::string_view graph_def, const DataRoot* files) {
  try {
    StatusOr<GraphFacts> facts = importer::FindFacts(graph_def, files);
    if (!facts.ok()) return importer::ForClient(facts.status());
    return facts;
  } catch (const std::bad_alloc&) {
    return Error(StatusCode::kResourceExhausted, "the dataset's graph does not fit in memory");
  }
}

}  // namespace headrace::compat
