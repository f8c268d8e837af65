// GraphDef messages, as far as a session and the tf.data importer take them before they run.
#include <algorithm>

#include "datasets.h"
#include "headrace/compat/tf_data/importer/importer.h"
#include "headrace/compat/tf_data/importer/test_graphs.h"
#include "headrace/graph/partition.h"
#include "headrace/graph/placement.h"
#include "headrace/graph/prune.h"
#include "headrace/ops/tensor_proto.h"
#include "target.h"

namespace headrace::fuzz {
namespace {

using G = compat::importer::GraphWriter;
using Out = G::Out;
using ops::Attr;
using ops::Type;

const Out kInput = {"a"};

// A few bytes may rightly stand for 2 GiB, which is too slow to fuzz.
bool IsHuge(const tf::Tensor& tensor) {
  const ops::PartialShape shape = ops::DecodeShape(tensor.shape()).value_or(std::nullopt);
  const size_t items = shape ? ItemCount(*shape).value_or(0) : 0;
  return items <= INT32_MAX && items * (32 + tensor.ByteSizeLong()) > 16 << 20;
}

bool HasHugeConstant(const tf::Node& node) {
  return std::ranges::any_of(node.attrs(), [](const tf::Node::Entry& entry) {
    return IsHuge(entry.attr().tensor()) ||
           std::ranges::any_of(entry.attr().list().tensors(), IsHuge);
  });
}

std::optional<tf::Graph> Parse(std::string_view bytes) {
  tf::Graph message;
  if (!message.ParseFromArray(bytes.data(), static_cast<int>(bytes.size()))) return std::nullopt;
  for (const tf::Function& function : message.library().functions()) {
    if (std::ranges::any_of(function.nodes(), HasHugeConstant)) return std::nullopt;
  }
  if (std::ranges::any_of(message.nodes(), HasHugeConstant)) return std::nullopt;
  return message;
}

std::string DeviceOf(int task) {
  return absl::StrCat("/job:a/replica:0/task:", task, "/device:CPU:0");
}

// What a master and its workers do for a step that feeds the first node, and runs the last.
Status PlanStep(const tf::Graph& message, uint8_t choice) {
  HR_ASSIGN_OR_RETURN(graph::Graph decoded, graph::DecodeGraph(message));
  graph::Graph whole;
  HR_RETURN_IF_ERROR(whole.Extend(std::move(decoded)));
  if (whole.nodes().empty()) return InvalidArgument("there is nothing to run");
  graph::Signature signature;
  if (choice & 1) signature.feeds.push_back(whole.nodes().front().name);
  (choice & 2 ? signature.targets : signature.fetches).push_back(whole.nodes().back().name);
  HR_ASSIGN_OR_RETURN(const graph::Graph part, graph::Prune(whole, signature));
  HR_ASSIGN_OR_RETURN(const graph::Topology topology, graph::Analyze(part));
  graph::Placer placer({*DeviceName::Parse(DeviceOf(0)), *DeviceName::Parse(DeviceOf(1))},
                       /*is_soft=*/choice & 4);
  HR_ASSIGN_OR_RETURN(const std::vector<int> placement, placer.Place(part, topology, whole));
  const std::vector<graph::TaskDevice> devices = {{DeviceOf(0), 1, 0}, {DeviceOf(1), 1, 1}};
  HR_ASSIGN_OR_RETURN(const auto subgraphs,
                      graph::Partition(part, topology, placement, devices, "cut"));
  for (const graph::Subgraph& subgraph : subgraphs) {
    tf::Graph sent;
    graph::EncodeNodes(subgraph.nodes, sent);
    HR_ASSIGN_OR_RETURN(const graph::Graph received, graph::DecodeGraph(sent));
    HR_RETURN_IF_ERROR(
        graph::Executable::Compile(received, graph::ContextOf(DeviceOf(subgraph.task))).status());
  }
  return {};
}

// A worker also takes a graph that no master has checked.
Status Register(const tf::Graph& message) {
  HR_ASSIGN_OR_RETURN(const graph::Graph graph, graph::DecodeGraph(message));
  return graph::Executable::Compile(graph, graph::ContextOf(DeviceOf(0))).status();
}

bool RunGraph(uint8_t choice, std::string_view bytes) {
  const std::optional<tf::Graph> message = Parse(bytes);
  return message && (choice & 8 ? Register(*message) : PlanStep(*message, choice)).ok();
}

Out Remainder(G& g, int64_t divisor) { return g.Add("FloorMod", {kInput, g.Int(divisor)}); }

std::vector<Input> GraphSeeds() {
  const auto function = [](G& g, const G::Body& body) {
    return g.Function({Type::kInt64}, Type::kInt64, body);
  };
  const G::Body next = [](G& f) { return Remainder(f, 2); };
  const Attr types = G::Types(Type::kInt64);
  const G::Body bodies[] = {
      [&](G& g) {
        const Out x = g.Int(3);
        return g.Add("If", {x, x},
                     {{"Tcond", Attr::Of(Type::kInt64)},
                      {"Tin", types},
                      {"Tout", types},
                      {"then_branch", function(g, next)},
                      {"else_branch", function(g, [](G& f) { return f.Int(1); })}});
      },
      [&](G& g) {
        const Attr inner = function(g, next);
        const Attr call = function(g, [&](G& f) { return f.Add(inner.strings[0], {kInput}); });
        return g.Add("While", {g.Int(3)}, {{"T", types}, {"cond", inner}, {"body", call}});
      },
      [&](G& g) {
        const Out x = g.Add("Placeholder", {}, {{"dtype", Attr::Of(Type::kInt64)}});
        const ops::Attrs tied = {
            {"dtype", Attr::Of(Type::kInt64)},
            {"_class",
             {.kind = Attr::Kind::kString, .is_list = true, .strings = {"loc:@" + x.node}}}};
        const Out read = g.Add("ReadVariableOp", {g.Add("VarHandleOp", {}, tied)}, tied);
        return g.Add("PartitionedCall", {g.Add("AddN", {x, read}, {{"N", Attr::Int(2)}})},
                     {{"Tin", types}, {"Tout", types}, {"f", function(g, next)}});
      },
      [](G& g) {
        const Out entered = g.Add("Enter", {g.Int(3)}, {{"frame_name", Attr::String("loop")}});
        const Out x = g.Add("Merge", {entered, {"n6"}}, {{"N", Attr::Int(2)}});
        const Out fork = g.Add("Switch", {x, g.Add("LoopCond", {g.Add("Less", {x, x})})});
        g.Add("NextIteration", {{fork.node, 1}});
        return g.Add("Exit", {fork});
      }};
  std::vector<Input> seeds;
  for (const G::Body& body : bodies) {
    tf::Graph message = G::Write(body);
    message.mutable_nodes()->RemoveLast();
    int count = 0;
    for (tf::Node& node : *message.mutable_nodes()) node.set_device(DeviceOf(++count / 2 % 2));
    for (tf::Function& each : *message.mutable_library()->mutable_functions()) {
      for (tf::Node& node : *each.mutable_nodes()) node.set_device(DeviceOf(++count % 2));
    }
    seeds.push_back({5, message.SerializeAsString()});
  }
  seeds.push_back({8, seeds.back().bytes});
  return seeds;
}

bool RunImporter(uint8_t /*choice*/, std::string_view bytes) {
  return Parse(bytes) && compat::Inspect(bytes, nullptr).ok();
}

std::vector<Input> ImporterSeeds() {
  const std::string files =
      G::Write([](G& g) {
        const Out names =
            g.Add("TensorSliceDataset", {g.Constant({DType::kBytes, {2}, {"one", "two"}})},
                  {{"Toutput_types", G::Types(Type::kString)}, {"is_files", Attr::Bool(true)}});
        const auto read = [](G& f) {
          return f.Add("TFRecordDataset", {kInput, f.String("GZIP"), f.Int(0)});
        };
        return g.Interleave(names, 2, 1, read, Type::kString);
      }).SerializeAsString();
  std::vector<Input> seeds = {{0, files}};
  for (const std::string& graph : DatasetGraphs()) seeds.push_back({0, graph});
  return seeds;
}

}  // namespace

std::vector<std::string> DatasetGraphs() {
  const G::Body odd = [](G& f) { return Remainder(f, 2); };
  const G::Body bodies[] = {
      [](G& g) {
        const Out ranges = g.Interleave(g.Range(6), 3, 2, [](G& f) { return f.Range(kInput); });
        return g.Counted("Repeat", g.Shuffle(ranges, 4), 2);
      },
      [&](G& g) { return g.Batch(g.Counted("Repeat", g.Cache(g.Map(g.Range(9), odd)), 2), 2); },
      [&](G& g) {
        const auto batch = [](G& f) { return f.Batch({"b"}, 2); };
        const ops::Attrs functions = {
            {"key_func", g.Function({Type::kInt64}, Type::kInt64, odd)},
            {"window_size_func",
             g.Function({Type::kInt64}, Type::kInt64, [](G& f) { return f.Int(3); })},
            {"reduce_func", g.Function({Type::kInt64, Type::kVariant}, Type::kVariant, batch)}};
        return g.Add("UnbatchDataset", {g.Add("GroupByWindowDataset", {g.Range(15)}, functions)});
      },
      [](G& g) {
        const Out some =
            g.Filter(g.Range(20), [](G& f) { return f.Add("Less", {f.Int(2), kInput}); });
        const Out both = g.Add("ConcatenateDataset", {g.Counted("Take", some, 4), g.Range(9)});
        return g.Zip(g.Counted("Skip", both, 2), g.Add("ShardDataset", {some, g.Int(2), g.Int(1)}));
      },
      [&](G& g) {
        return g.Add("DirectedInterleaveDataset", {g.Map(g.Range(12), odd), g.Range(2), g.Range(9)},
                     {{"N", Attr::Int(2)}});
      }};
  std::vector<std::string> graphs;
  for (const G::Body& body : bodies) graphs.push_back(G::Write(body).SerializeAsString());
  return graphs;
}

const Target kGraph = {"graph", RunGraph, GraphSeeds, /*takes_protobuf=*/true};
const Target kImporter = {"importer", RunImporter, ImporterSeeds, /*takes_protobuf=*/true};

}  // namespace headrace::fuzz
