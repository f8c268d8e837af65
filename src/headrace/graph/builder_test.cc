#include "headrace/graph/builder.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

namespace headrace::graph {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

class BuilderTest : public testing::Test {
 protected:
  const Node& NodeOf(const StatusOr<Endpoint>& output) {
    return *root.graph().Find(output.value().node);
  }
  ops::AttrReader AttrsOf(const StatusOr<Endpoint>& output) {
    return ops::AttrReader(NodeOf(output).attrs);
  }
  std::string Refusal(std::string_view op, const std::vector<Builder::Input>& inputs,
                      Attrs attrs = {}) {
    const size_t before = root.graph().nodes().size();
    const Status status = root.Op(op, inputs, std::move(attrs)).status();
    EXPECT_EQ(root.graph().nodes().size(), before);
    return Message(status);
  }

  const Builder root;
  const Endpoint real = *root.Placeholder(Type::kFloat64, {}, "real");
  const Endpoint whole = *root.Placeholder(Type::kInt32, {}, "whole");
};

TEST_F(BuilderTest, TypesAndCountsFollowFromTheInputs) {
  ops::AttrReader concat = AttrsOf(root.Op("ConcatV2", {{real, real, real}, whole}));
  EXPECT_EQ(concat.Int("N"), 3);
  EXPECT_EQ(concat.TypeAt("T"), Type::kFloat64);
  EXPECT_EQ(concat.TypeAt("Tidx"), Type::kInt32);
  EXPECT_THAT(AttrsOf(root.Op("IdentityN", {{real, whole}})).Types("T"),
              ElementsAre(Type::kFloat64, Type::kInt32));
}

TEST_F(BuilderTest, AWrongNodeIsRefusedAndLeavesNothing) {
  EXPECT_EQ(Refusal("Conv9D", {}), "the op 'Conv9D' is not supported");
  EXPECT_EQ(Refusal("AddV2", {real}), "AddV2(x, y) takes 2 inputs, not 1");
  EXPECT_EQ(Refusal("AddV2", {real, whole}),
            "{{node AddV2}} (AddV2): its input 'y': must be float64, but 'whole:0' is int32");
  EXPECT_THAT(Refusal("Neg", {real}, {{"T", Attr::Of(Type::kInt64)}}), HasSubstr("must be int64"));
  EXPECT_THAT(Refusal("AddN", {real}), HasSubstr("must be a list"));
  EXPECT_THAT(Refusal("Neg", {{real, real}}), HasSubstr("must be one output"));
  EXPECT_THAT(Refusal("DynamicStitch", {{whole, whole}, {real, real, real}}),
              HasSubstr("'data': must have 2 items, not 3"));
  EXPECT_THAT(Refusal("Cast", {real}), HasSubstr("'DstT' is missing"));
  EXPECT_THAT(Refusal("Assign", {real, real}), HasSubstr("old-style variable"));
  EXPECT_THAT(Refusal("Neg", {Endpoint{"absent"}}), HasSubstr("'absent' is not in the graph"));
  EXPECT_THAT(Refusal("Neg", {Endpoint{"real", 1}}), HasSubstr("there is no 'real:1'"));
}

TEST_F(BuilderTest, AConstantThatNoMessageCouldHoldIsRefused) {
  constexpr int64_t kSize = int64_t{1} << 31;
  const Tensor untouched(DType::kUint8, {kSize}, HeapAllocator().Allocate(kSize).value());
  EXPECT_THAT(Message(root.Constant(untouched).status()), HasSubstr("an op such as Fill"));
}

TEST_F(BuilderTest, NamesAreUniqueAndValid) {
  const Endpoint second = *root.Placeholder(Type::kBool, {}, "real");
  EXPECT_NE(second.node, real.node);
  EXPECT_TRUE(second.node.starts_with("real_"));
  for (const char* name : {"a b", "a:0", "^a", "_a"}) {
    EXPECT_THAT(Message(root.Op("NoOp", {}, {}, name).status()), HasSubstr("cannot name a node"));
  }
}

TEST_F(BuilderTest, ScopesNestAndLeaveTheOuterOneAsItWas) {
  const Builder outer = *root.On("/job:ps/task:0")->After({real.node});
  const Builder inner = *outer.On("/task:1/cpu:0")->After({whole.node, real.node});
  const Node in_both = NodeOf(inner.Op("NoOp", {}));
  EXPECT_EQ(in_both.device, "/job:ps/task:1/device:CPU:0");
  EXPECT_THAT(in_both.controls, ElementsAre("real", "whole"));
  EXPECT_EQ(NodeOf(outer.Op("NoOp", {})).device, "/job:ps/task:0");
  EXPECT_THAT(NodeOf(root.Op("NoOp", {})).device, IsEmpty());
  EXPECT_FALSE(root.On("/job").ok());
  EXPECT_FALSE(root.After({"absent"}).ok());
}

TEST_F(BuilderTest, AVariableGivesItsOpsTheirTypeAndWaitsForNothing) {
  const Builder::Variable table = *root.After({whole.node})->NewVariable("real", real);
  EXPECT_EQ(AttrsOf(table.handle).String("shared_name"), "real");
  EXPECT_THAT(NodeOf(table.value).controls, IsEmpty());
  EXPECT_THAT(root.graph().Find(table.initializer)->controls, IsEmpty());
  EXPECT_EQ(AttrsOf(root.Op("ResourceGather", {table.handle, whole})).TypeAt("dtype"),
            Type::kFloat64);
  EXPECT_THAT(Refusal("AssignVariableOp", {table.handle, whole}), HasSubstr("must be float64"));
  EXPECT_THAT(Message(root.NewVariable("real", real).status()), HasSubstr("already has"));
}

}  // namespace
}  // namespace headrace::graph
