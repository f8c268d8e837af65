#include "headrace/graph/local_function.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <future>

#include "headrace/base/thread_pool.h"
#include "headrace/graph/test_functions.h"

namespace headrace::graph {
namespace {

using testing::AllOf;
using testing::HasSubstr;

class LocalFunctionTest : public testing::Test {
 protected:
  // sum(n) is n + ... + 1, and never ends for a negative n.
  LocalFunctionTest() {
    const Endpoint total{"total"};
    const Endpoint n{"n"};
    FunctionWriter("more", {"total", "n"}).Return({n}, library);
    FunctionWriter loop_body("turn", {"total", "n"});
    loop_body.Return(
        {loop_body.Add("AddV2", {total, n}), loop_body.Add("Sub", {n, loop_body.Constant(1)})},
        library);
    FunctionWriter sum("sum", {"n"});
    sum.Return({sum.While({sum.Constant(0), n}, "more", "turn")}, library);
  }

  StatusOr<LocalFunction> Make(const std::string& name, ThreadPool* pool = nullptr) const {
    return LocalFunction::Make(library, name,
                               ContextOf("/job:a/replica:0/task:0/device:CPU:0", pool));
  }

  Library library;
};

TEST_F(LocalFunctionTest, ALongLoopRunsOnTheCallingThread) {
  EXPECT_EQ(NumberIn(Make("sum")->Call({Scalar(5000)}).value().at(0)), 5000 * 5001 / 2);
}

TEST_F(LocalFunctionTest, ThreadsCallItAtOnce) {
  ThreadPool pool("kernels", 2);
  const LocalFunction sum = Make("sum", &pool).value();
  std::vector<std::future<int64_t>> results;
  for (int64_t n = 300; n < 308; ++n) {
    results.push_back(std::async(
        std::launch::async, [&sum, n] { return NumberIn(sum.Call({Scalar(n)}).value().at(0)); }));
  }
  for (int64_t n = 300; n < 308; ++n) EXPECT_EQ(results[n - 300].get(), n * (n + 1) / 2);
}

TEST_F(LocalFunctionTest, CancellingEndsAnEndlessLoopWhichLeavesTheOneThreadToOthers) {
  ThreadPool pool("kernels", 1);
  const LocalFunction sum = Make("sum", &pool).value();
  const Cancellation cancellation;
  auto endless =
      std::async(std::launch::async, [&] { return sum.Call({Scalar(-1)}, cancellation).status(); });
  EXPECT_EQ(NumberIn(sum.Call({Scalar(1000)}).value().at(0)), 500500);
  cancellation.Cancel(Error(StatusCode::kCancelled, "enough"));
  EXPECT_EQ(Message(endless.get()), "enough");
}

TEST_F(LocalFunctionTest, WrongArgumentsAreRefused) {
  const LocalFunction sum = Make("sum").value();
  EXPECT_EQ(Message(sum.Call({}).status()), "the function 'sum' takes 1 inputs, not 0");
  EXPECT_THAT(Message(sum.Call({Value()}).status()), HasSubstr("int64 for 'n'"));
  EXPECT_THAT(Message(Make("absent").status()), HasSubstr("no function 'absent'"));
}

TEST_F(LocalFunctionTest, AFailureNamesItsNodeAndTheNextCallWorks) {
  FunctionWriter modulo("modulo", {"n"});
  modulo.Return({modulo.Add("FloorMod", {modulo.Constant(7), {"n"}})}, library);
  const LocalFunction made = Make("modulo").value();
  EXPECT_THAT(Message(made.Call({Scalar(0)}).status()),
              AllOf(HasSubstr("call/n1"), HasSubstr("zero")));
  EXPECT_EQ(NumberIn(made.Call({Scalar(4)}).value().at(0)), 3);
}

TEST_F(LocalFunctionTest, AnUnsupportedOpMattersOnlyIfItIsNeeded) {
  FunctionWriter idle("idle", {"n"});
  idle.Add("Conv9D", {{"n"}});
  idle.Return({{"n"}}, library);
  EXPECT_EQ(NumberIn(Make("idle")->Call({Scalar(4)}).value().at(0)), 4);
  FunctionWriter needy("needy", {"n"});
  needy.Return({needy.Add("Conv9D", {{"n"}})}, library);
  EXPECT_THAT(Message(Make("needy").status()), HasSubstr("Conv9D"));
}

TEST_F(LocalFunctionTest, ALargeNodeCountsAtEachCall) {
  FunctionWriter wide("wide", {"n"});
  wide.Add("Unpack", {{"n"}}, {{"num", Attr::Int(ops::kSlotsMax)}});
  wide.Return({{"n"}}, library);
  EXPECT_EQ(NumberIn(Make(CallOften("wide", 2, library))->Call({Scalar(4)}).value().at(0)), 4);
  EXPECT_THAT(Message(Make(CallOften("wide", 12, library)).status()),
              HasSubstr("nodes may take 2147483648 bytes"));
}

TEST_F(LocalFunctionTest, AFunctionCannotCallItself) {
  FunctionWriter again("again", {"n"});
  again.Return({again.Add("again", {{"n"}})}, library);
  EXPECT_THAT(Message(Make("again").status()), HasSubstr("cannot call itself"));
}

}  // namespace
}  // namespace headrace::graph
