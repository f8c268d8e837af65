#include "headrace/graph/partition.h"

#include <gtest/gtest.h>

#include <future>

#include "headrace/base/random.h"
#include "headrace/base/thread_pool.h"
#include "headrace/graph/executor.h"
#include "headrace/graph/placement.h"
#include "headrace/graph/prune.h"
#include "headrace/graph/test_functions.h"

namespace headrace::graph {
namespace {

constexpr int kTasks = 3;

std::string DeviceOf(uint64_t task) {
  return absl::StrCat("/job:a/replica:0/task:", task, "/device:CPU:0");
}

// Writes nested calls, conditionals and loops, with each node on any task.
class RandomFunctions {
 public:
  struct Written {
    std::string name;
    std::function<int64_t(int64_t)> meaning;
  };

  explicit RandomFunctions(uint64_t seed) : random_(seed) {}

  Written Write(int depth) {
    FunctionWriter writer(NewName(), {"x"});
    Endpoint x{"x"};
    std::vector<std::function<int64_t(int64_t)>> steps;
    for (uint64_t left = random_.Below(3) + (depth > 0); left > 0; --left) {
      const uint64_t kind = depth == 0 ? 0 : random_.Below(4);
      if (kind == 0) steps.push_back(Stir(writer, x));
      if (kind == 1) steps.push_back(Call(writer, x, depth));
      if (kind == 2) steps.push_back(Choose(writer, x, depth));
      if (kind == 3) steps.push_back(Repeat(writer, x, depth));
    }
    return {writer.Return({x}, library), [steps](int64_t number) {
              for (const auto& step : steps) number = step(number);
              return number;
            }};
  }

  Library library;

 private:
  using Meaning = std::function<int64_t(int64_t)>;

  std::string NewName() { return absl::StrCat("f", ++count_); }

  FunctionWriter& Anywhere(FunctionWriter& writer) {
    writer.device = random_.Below(4) == 0 ? "" : DeviceOf(random_.Below(kTasks));
    return writer;
  }

  Endpoint With(FunctionWriter& writer, const char* op, const Endpoint& x, int64_t number) {
    const Endpoint constant = Anywhere(writer).Constant(number);
    return Anywhere(writer).Add(op, {x, constant});
  }

  Meaning Stir(FunctionWriter& writer, Endpoint& x) {
    const auto factor = static_cast<int64_t>(2 + random_.Below(1000));
    x = With(writer, "FloorMod", With(writer, "AddV2", With(writer, "Mul", x, factor), 1), 10007);
    return [factor](int64_t number) { return (number * factor + 1) % 10007; };
  }

  Meaning Call(FunctionWriter& writer, Endpoint& x, int depth) {
    const Written inner = Write(depth - 1);
    x = Anywhere(writer).Add(inner.name, {x});
    return inner.meaning;
  }

  Meaning Choose(FunctionWriter& writer, Endpoint& x, int depth) {
    const Written odd = Write(depth - 1);
    const Written even = Write(depth - 1);
    const Endpoint test = With(writer, "FloorMod", x, 2);
    x = Anywhere(writer).If(test, x, odd.name, even.name);
    return [odd, even](int64_t number) { return (number % 2 != 0 ? odd : even).meaning(number); };
  }

  Meaning Repeat(FunctionWriter& writer, Endpoint& x, int depth) {
    const Written inner = Write(depth - 1);
    const std::string test = FunctionWriter(NewName(), {"x", "left"}).Return({{"left"}}, library);
    FunctionWriter loop_body(NewName(), {"x", "left"});
    const Endpoint next = Anywhere(loop_body).Add(inner.name, {{"x"}});
    const std::string body = loop_body.Return({next, With(loop_body, "Sub", {"left"}, 1)}, library);
    const Endpoint iterations = With(writer, "FloorMod", x, 4);
    x = Anywhere(writer).While({x, iterations}, test, body, static_cast<int>(1 + random_.Below(3)));
    return [inner](int64_t number) {
      for (int64_t left = number % 4; left > 0; --left) number = inner.meaning(number);
      return number;
    };
  }

  Random random_;
  int count_ = 0;
};

StatusOr<std::vector<Subgraph>> SharesOfCall(const Library& library, const std::string& function) {
  Graph whole(library);
  HR_RETURN_IF_ERROR(
      whole.Add({.name = "x", .op = "Placeholder", .attrs = {{"dtype", Attr::Of(Type::kInt64)}}}));
  HR_RETURN_IF_ERROR(whole.Add({.name = "y", .op = function, .inputs = {{"x"}}}));
  HR_ASSIGN_OR_RETURN(const Graph part, Prune(whole, {.feeds = {"x"}, .fetches = {"y"}}));
  HR_ASSIGN_OR_RETURN(const Topology topology, Analyze(part));
  std::vector<DeviceName> names;
  std::vector<TaskDevice> devices;
  for (int task = 0; task < kTasks; ++task) {
    names.push_back(*DeviceName::Parse(DeviceOf(task)));
    devices.push_back({DeviceOf(task), 1, task});
  }
  HR_ASSIGN_OR_RETURN(const std::vector<int> placement,
                      Placer(names, false).Place(part, topology, whole));
  return Partition(part, topology, placement, devices, "cut");
}

// The tasks meet in one rendezvous.
StatusOr<int64_t> RunShares(const std::vector<Subgraph>& subgraphs, int64_t x, ThreadPool* pool) {
  const auto rendezvous = std::make_shared<Rendezvous>();
  std::vector<std::future<Status>> ends;
  for (const Subgraph& subgraph : subgraphs) {
    Graph graph;
    for (const Node& node : subgraph.nodes) HR_RETURN_IF_ERROR(graph.Add(node));
    HR_ASSIGN_OR_RETURN(const auto executable,
                        Executable::Compile(graph, ContextOf(DeviceOf(subgraph.task), pool)));
    for (const Subgraph::Port& feed : subgraph.feeds)
      HR_RETURN_IF_ERROR(rendezvous->Send(feed.key, Scalar(x)));
    const auto end = std::make_shared<std::promise<Status>>();
    ends.push_back(end->get_future());
    Execute(executable, {.rendezvous = rendezvous},
            [end](const StatusOr<RunResult>& outcome) { end->set_value(outcome.status()); });
  }
  for (auto& end : ends) HR_RETURN_IF_ERROR(end.get());
  StatusOr<Value> result;
  for (const Subgraph& subgraph : subgraphs) {
    for (const Subgraph::Port& fetch : subgraph.fetches) {
      rendezvous->Receive(fetch.key, [&](StatusOr<Value> value) { result = std::move(value); });
    }
  }
  HR_RETURN_IF_ERROR(result.status());
  if (!rendezvous->empty()) return InvalidArgument("a value was sent that nobody received");
  return NumberIn(*result);
}

TEST(Partition, AnyProgramMeansTheSameWhereverItsNodesAre) {
  ThreadPool pool("kernels", 2);
  int spread = 0;
  for (uint64_t seed = 0; seed < 150; ++seed) {
    SCOPED_TRACE(seed);
    RandomFunctions functions(seed);
    const auto [name, meaning] = functions.Write(3);
    const StatusOr<std::vector<Subgraph>> subgraphs = SharesOfCall(functions.library, name);
    ASSERT_EQ(subgraphs.status(), Status());
    spread += subgraphs->size() == kTasks;
    for (int64_t x = 0; x < 4; ++x) {
      const StatusOr<int64_t> result = RunShares(*subgraphs, x, seed % 2 == 0 ? &pool : nullptr);
      ASSERT_EQ(result.status(), Status());
      EXPECT_EQ(*result, meaning(x));
    }
  }
  EXPECT_GT(spread, 100);
}

// Tasks of both kinds must make the same keys.
TEST(FrameId, IsTensorFlows) {
  const uint64_t outer = FrameId(0, 0, "while");
  EXPECT_EQ(outer, 6315961604705615773ULL);
  EXPECT_EQ(FrameId(outer, 0, "while/body/_1/while_0"), 15589975390422262672ULL);
  EXPECT_EQ(FrameId(outer, 1, "while/body/_1/while_0"), 15589975390422261651ULL);
}

TEST(Partition, RefusesASubgraphWhoseConstantsFitNoMessage) {
  Library library;
  FunctionWriter heavy("heavy", {"x"});
  const Tensor large(DType::kInt64, {1 << 22}, Buffer::Allocate(sizeof(int64_t) << 22));
  const Endpoint constant =
      heavy.Add("Const", {}, {{"dtype", Attr::Of(Type::kInt64)}, {"value", Attr::Of(large)}});
  heavy.Return({heavy.Add("AddV2", {{"x"}, constant})}, library);
  const auto cut = [&](int levels) {
    const std::string function = CallOften("heavy", levels, library);
    Graph whole(library);
    EXPECT_TRUE(
        whole.Add({.name = "x", .op = "Placeholder", .attrs = {{"dtype", Attr::Of(Type::kInt64)}}})
            .ok());
    EXPECT_TRUE(whole.Add({.name = "y", .op = function, .inputs = {{"x"}}}).ok());
    const Graph part = Prune(whole, {.feeds = {"x"}, .fetches = {"y"}}).value();
    return Partition(part, Analyze(part).value(), std::vector<int>(part.nodes().size()),
                     {{DeviceOf(0)}}, "plan")
        .status()
        .code();
  };
  EXPECT_EQ(cut(5), StatusCode::kOk);
  EXPECT_EQ(cut(7), StatusCode::kResourceExhausted);
}

}  // namespace
}  // namespace headrace::graph
