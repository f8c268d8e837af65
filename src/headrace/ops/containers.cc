#include "headrace/ops/containers.h"

#include <algorithm>
#include <array>

#include "headrace/ops/elementwise.h"
#include "headrace/ops/tensors.h"
#include "headrace/ops/variables.h"
#include "headrace/ops/wrappers.h"

namespace headrace::ops {
namespace {

constexpr int64_t kBranches = 4;
constexpr int kDepthMax = 32;  // Destructors recurse that far.

size_t WeightOf(const Value& value) {
  const auto* container = value.As<Container>();
  return value.dead() ? 0 : 1 + (container ? container->items.weight() : 0);
}

StatusOr<Value> AddContainers(const Device& device, const Container& x, const Container& y) {
  if (x.kind != y.kind || x.size != y.size || x.item_type != y.item_type) {
    return InvalidArgument("cannot add containers that differ, of ", x.size, " and ", y.size,
                           " items");
  }
  Container sum = x;
  if (!sum.item_shape) sum.item_shape = y.item_shape;
  HR_RETURN_IF_ERROR(y.items.ForEach([&](int64_t index, Value item) {
    if (const Value other = x.items.At(index); !other.dead()) {
      HR_ASSIGN_OR_RETURN(item, AddValues(device, other, Value(item)));
    }
    HR_ASSIGN_OR_RETURN(sum.items, sum.items.With(device, index, std::move(item)));
    return Status();
  }));
  return ValueOf(std::move(sum));
}

}  // namespace

// The root holds the index 0, and its branch b holds every index 1 + b + kBranches * i, as its i.
struct SharedArray::Node {
  Value value;
  std::array<Link, kBranches> branches;
};

Value SharedArray::At(int64_t index) const {
  const Node* node = root_.get();
  for (; node && index > 0; index = (index - 1) / kBranches) {
    node = node->branches[(index - 1) % kBranches].get();
  }
  return node ? node->value : Value();
}

StatusOr<SharedArray> SharedArray::With(const Device& device, int64_t index, Value value) const {
  if (!value.dead()) HR_RETURN_IF_ERROR(CheckStorable(value));
  SharedArray array = *this;
  array.weight_ += WeightOf(value) - WeightOf(At(index));
  if (const auto* inner = value.As<Container>()) {
    array.depth_ = std::max(depth_, inner->items.depth() + 1);
  }
  if (array.depth_ > kDepthMax) return InvalidArgument("containers may nest ", kDepthMax, " deep");
  if (const size_t limit = device.tensor_bytes_max / sizeof(Node); array.weight_ > limit) {
    return Error(StatusCode::kResourceExhausted, "a container may hold ", limit, " values");
  }
  array.root_ = Put(root_.get(), index, std::move(value));
  return array;
}

SharedArray::Link SharedArray::Put(const Node* node, int64_t index, Value value) {
  auto copy = node ? std::make_shared<Node>(*node) : std::make_shared<Node>();
  if (index == 0) {
    copy->value = std::move(value);
  } else {
    Link& branch = copy->branches[(index - 1) % kBranches];
    branch = Put(branch.get(), (index - 1) / kBranches, std::move(value));
  }
  return copy;
}

Status SharedArray::Visit(const Node* node, int64_t index, int64_t scale, Visitor visit) {
  if (!node) return {};
  if (!node->value.dead()) HR_RETURN_IF_ERROR(visit(index, node->value));
  for (int64_t b = 0; b < kBranches; ++b) {
    HR_RETURN_IF_ERROR(
        Visit(node->branches[b].get(), index + (1 + b) * scale, scale * kBranches, visit));
  }
  return {};
}

Container Container::ListOf(Type item_type, int64_t size) {
  Container list(Kind::kList);
  list.item_type = item_type;
  list.size = size;
  return list;
}

Value ValueOf(Container container) {
  return Value(std::make_shared<Container>(std::move(container)));
}

Status CheckStorable(const Value& value) {
  return value.As<Container>() || value.As<Handle>() ? Status() : CheckTensor(value);
}

StatusOr<Value> ZerosFor(const Device& device, const Value& value) {
  const auto* container = value.As<Container>();
  if (!container) {
    HR_RETURN_IF_ERROR(CheckTensor(value));
    return Zeros(device, value.tensor().dtype(), value.tensor().shape());
  }
  Container zeros = *container;
  HR_RETURN_IF_ERROR(container->items.ForEach([&](int64_t index, const Value& item) {
    HR_ASSIGN_OR_RETURN(Value zero, ZerosFor(device, item));
    HR_ASSIGN_OR_RETURN(zeros.items, zeros.items.With(device, index, std::move(zero)));
    return Status();
  }));
  return ValueOf(std::move(zeros));
}

StatusOr<Value> AddValues(const Device& device, Value x, Value y) {
  if (x.As<Container>() && y.As<Container>()) {
    return AddContainers(device, *x.As<Container>(), *y.As<Container>());
  }
  HR_RETURN_IF_ERROR(PrepareTensor(device, x));
  HR_RETURN_IF_ERROR(PrepareTensor(device, y));
  HR_RETURN_IF_ERROR(CheckSameShape(x.tensor().shape(), y.tensor().shape()));
  Tensor first = x.tensor();
  Tensor second = y.tensor();
  x = y = Value();
  return Combine(device, kSums, std::move(first), std::move(second));
}

}  // namespace headrace::ops
