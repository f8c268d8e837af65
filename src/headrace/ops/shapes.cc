// Ops that tell a shape, change it, or compute with shapes.
#include <algorithm>

#include "headrace/ops/families.h"
#include "headrace/ops/strided.h"
#include "headrace/ops/tensors.h"
#include "headrace/ops/wrappers.h"

namespace headrace::ops {
namespace {

const Shape& ShapeOf(const Value& value) {
  static const auto* const scalar = new Shape;  // Threads may still look while the process exits.
  return value.is_tensor() ? value.tensor().shape() : *scalar;
}

Status SetVector(Call& call, size_t index, Type type, const Shape& values) {
  return SetInts(call, index, type, {std::ssize(values)}, values);
}

Kernel Shapes(Setup& setup) {
  return [type = setup.attrs.TypeAt("out_type", Type::kInt32)](Call& call) {
    for (size_t i = 0; i < call.inputs.size(); ++i) {
      HR_RETURN_IF_ERROR(SetVector(call, i, type, ShapeOf(call.inputs[i])));
    }
    return Status();
  };
}

Kernel Size(Setup& setup) {
  return [type = setup.attrs.TypeAt("out_type", Type::kInt32)](Call& call) {
    return SetInts(call, 0, type, {}, Shape{Count(ShapeOf(call.inputs[0]))});
  };
}

Status Rank(Call& call) {
  return SetInts(call, 0, Type::kInt32, {}, Shape{std::ssize(ShapeOf(call.inputs[0]))});
}

Status SetShape(Call& call, Shape shape) {
  HR_RETURN_IF_ERROR(CheckShape(shape));
  call.outputs[0] = Reshaped(call.in(0), std::move(shape));
  return {};
}

Status Reshape(Call& call) {
  HR_ASSIGN_OR_RETURN(const Shape wanted, FewInts(call.in(1), "the shape"));
  const Shape& old = call.in(0).shape();
  Shape shape = wanted;
  int64_t* const open = std::ranges::find(shape, -1);
  if (open != shape.end()) *open = 1;
  HR_RETURN_IF_ERROR(CheckShape(shape));
  if (open != shape.end()) {
    // Where both have a zero, the other sizes decide.
    const bool skips_zeros = Count(shape) == 0;
    const auto product = [&](const Shape& sizes) {
      int64_t count = 1;
      for (const int64_t size : sizes) count *= size == 0 && skips_zeros ? 1 : size;
      return count;
    };
    *open = product(old) / product(shape);
  }
  if (Count(shape) != Count(old)) {
    return InvalidArgument("cannot reshape ", ShapeText(old), " to ", ShapeText(wanted));
  }
  return SetShape(call, std::move(shape));
}

Status ExpandDims(Call& call) {
  Shape shape = call.in(0).shape();
  HR_ASSIGN_OR_RETURN(const size_t axis, AxisIn(call.in(1), shape.size() + 1));
  return SetShape(call, Joined(Joined(Part(shape, 0, axis), {1}), Part(shape, axis)));
}

Kernel Squeeze(Setup& setup) {
  return Moving([axes = setup.attrs.Ints("squeeze_dims")](Call& call) {
    const Shape& old = call.in(0).shape();
    std::array<bool, kRankMax> is_named{};
    for (const int64_t number : axes) {
      HR_ASSIGN_OR_RETURN(const size_t axis, Axis(number, old.size()));
      if (old[axis] != 1)
        return InvalidArgument("cannot squeeze the axis ", axis, " of ", ShapeText(old));
      is_named[axis] = true;
    }
    Shape shape;
    for (size_t axis = 0; axis < old.size(); ++axis) {
      if (axes.empty() ? old[axis] != 1 : !is_named[axis]) shape.push_back(old[axis]);
    }
    return SetShape(call, std::move(shape));
  });
}

Kernel EnsureShape(Setup& setup) {
  return [wanted = setup.attrs.ShapeAt("shape")](Call& call) {
    const Shape& shape = ShapeOf(call.inputs[0]);
    if (!Fits(shape, wanted)) {
      return InvalidArgument("the shape ", ShapeText(shape), " does not fit ", Describe(wanted));
    }
    call.outputs[0] = std::move(call.inputs[0]);
    return Status();
  };
}

Status BroadcastArgs(Call& call) {
  HR_ASSIGN_OR_RETURN(const Shape first, ShapeIn(call.in(0), "s0"));
  HR_ASSIGN_OR_RETURN(const Shape second, ShapeIn(call.in(1), "s1"));
  HR_ASSIGN_OR_RETURN(const Shape shape, Broadcast(first, second));
  return SetVector(call, 0, call.inputs[0].type(), shape);
}

// For each operand of a broadcast, the axes to sum its gradient over.
Status BroadcastGradientArgs(Call& call) {
  Shape shapes[2];
  HR_ASSIGN_OR_RETURN(shapes[0], FewInts(call.in(0), "s0"));
  HR_ASSIGN_OR_RETURN(shapes[1], FewInts(call.in(1), "s1"));
  HR_ASSIGN_OR_RETURN(const Shape both, Broadcast(shapes[0], shapes[1]));
  for (size_t i = 0; i < 2; ++i) {
    const int64_t added = std::ssize(both) - std::ssize(shapes[i]);
    Shape axes;
    for (int64_t axis = 0; axis < std::ssize(both) && shapes[0] != shapes[1]; ++axis) {
      if (axis < added || shapes[i][axis - added] == 1) axes.push_back(axis);
    }
    HR_RETURN_IF_ERROR(SetVector(call, i, call.inputs[0].type(), axes));
  }
  return {};
}

// Where each part starts in a concatenation.
Status ConcatOffset(Call& call) {
  if (call.outputs.empty()) return InvalidArgument("there are no shapes");
  HR_ASSIGN_OR_RETURN(const Shape first, ShapeIn(call.in(1), "the shape"));
  HR_ASSIGN_OR_RETURN(const size_t axis, AxisIn(call.in(0), first.size()));
  Shape offset(first.size(), 0);
  for (size_t i = 0; i < call.outputs.size(); ++i) {
    HR_ASSIGN_OR_RETURN(const Shape shape, ShapeIn(call.in(i + 1), "the shape"));
    HR_RETURN_IF_ERROR(CheckSameBeside(axis, first, shape));
    HR_RETURN_IF_ERROR(SetVector(call, i, call.inputs[1].type(), offset));
    offset[axis] += shape[axis];
    HR_RETURN_IF_ERROR(CheckShape(offset));
  }
  return {};
}

Status InvertPermutation(Call& call) {
  HR_RETURN_IF_ERROR(CheckRank(call.in(0), 1, "x"));
  HR_ASSIGN_OR_RETURN(const Ints order, Ints::Below(call.in(0), Count(call.in(0)), "x"));
  std::vector<int64_t> inverse(order.size(), -1);
  for (int64_t i = 0; i < order.size(); ++i) {
    if (std::exchange(inverse[order[i]], i) >= 0) {
      return InvalidArgument("x[", i, "] = ", order[i], " comes twice");
    }
  }
  return SetInts(call, 0, call.inputs[0].type(), {order.size()}, inverse);
}

}  // namespace

constinit const OpTable kShapeOps = {
    {"Shape(input: T) -> (output: out_type=int32)", Shapes},
    {"ShapeN(input: N * T) -> (output: N * out_type=int32)", Shapes},
    {"Size(input: T) -> (output: out_type=int32)", Size},
    {"Rank(input: T) -> (output: int32)", Unchecked<Rank>},
    {"Reshape(tensor: T, shape: Tshape=int32) -> (output: T)", Mover<Reshape>},
    {"ExpandDims(input: T, dim: Tdim=int32) -> (output: T)", Mover<ExpandDims>},
    {"Squeeze(input: T) -> (output: T)", Squeeze},
    {"EnsureShape(input: T) -> (output: T)", EnsureShape},
    {"BroadcastArgs(s0: T=int32, s1: T) -> (r0: T)", Plain<BroadcastArgs>},
    {"BroadcastGradientArgs(s0: T=int32, s1: T) -> (r0: T, r1: T)", Plain<BroadcastGradientArgs>},
    {"ConcatOffset(concat_dim: int32, shape: N * shape_type=int32) -> (offset: N * shape_type)",
     Plain<ConcatOffset>},
    {"InvertPermutation(x: T=int32) -> (y: T)", Plain<InvertPermutation>},
};

}  // namespace headrace::ops
