#include "headrace/ops/random_stream.h"

#include <gtest/gtest.h>

#include "headrace/ops/op.h"

namespace headrace::ops {
namespace {

// A RandomUniform node. Calling it gives the bytes of a draw.
class Node {
 public:
  explicit Node(const std::string& name, int64_t seed = 0) {
    const Attrs attrs = {{"dtype", Attr::Of(Type::kFloat64)}, {"seed", Attr::Int(seed)}};
    AttrReader reader(attrs);
    ops::Setup setup{reader, name, device_};
    kernel_ = FindOp("RandomUniform")->spec.make(setup);
  }

  std::string operator()() const {
    Value shape = Tensor(DType::kInt32, {0}, Buffer());
    Value draw;
    Call call{device_, {&shape, 1}, {&draw, 1}};
    EXPECT_EQ(kernel_(call), Status());
    return std::string(draw.tensor().data().view());
  }

  std::string Under(uint64_t key) const {
    const RandomScope scope(key);
    return (*this)();
  }

 private:
  Device device_;
  Kernel kernel_;
};

TEST(RandomScope, ADrawDependsOnTheKeyTheNameAndTheSeedAlone) {
  const Node used("a");
  EXPECT_NE(used(), used());
  EXPECT_EQ(used.Under(1), Node("a").Under(1));
  EXPECT_NE(used.Under(1), used.Under(2));
  EXPECT_NE(used.Under(1), Node("b").Under(1));
  EXPECT_NE(used.Under(1), Node("a", 7).Under(1));
}

TEST(RandomScope, EachRunOfANodeDiffersWhateverRunsBetween) {
  const Node node("a");
  const auto second_draw = [&](bool is_disturbed) {
    const RandomScope scope(1);
    node();
    if (is_disturbed) {
      Node("b")();
      node.Under(2);
    }
    return node();
  };
  EXPECT_EQ(second_draw(false), second_draw(true));
  EXPECT_NE(second_draw(false), node.Under(1));
}

TEST(RandomScope, LeavesTheOwnStreamOfANodeWhereItWas) {
  const Node node("a", 7);
  node.Under(1);
  EXPECT_EQ(node(), Node("a", 7)());
}

}  // namespace
}  // namespace headrace::ops
