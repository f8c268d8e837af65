// Ops that join, split, repeat and reorder.
#include "headrace/ops/families.h"
#include "headrace/ops/strided.h"
#include "headrace/ops/tensors.h"
#include "headrace/ops/wrappers.h"

namespace headrace::ops {
namespace {

// The `size` indices from `start` on one axis of `whole`.
Window Band(const Shape& whole, size_t axis, int64_t start, int64_t size) {
  Shape corner(whole.size(), 0);
  Shape sizes = whole;
  corner[axis] = start;
  sizes[axis] = size;
  return Window::Box(whole, corner, std::move(sizes));
}

Status Concat(Call& call) {
  const size_t count = call.inputs.size() - 1;
  if (count == 0) return InvalidArgument("there is nothing to join");
  const Shape& first = call.in(0).shape();
  HR_ASSIGN_OR_RETURN(const size_t axis, AxisIn(call.in(count), first.size()));
  Shape shape = first;
  for (size_t i = 1; i < count; ++i) {
    HR_RETURN_IF_ERROR(CheckSameBeside(axis, first, call.in(i).shape()));
    shape[axis] += call.in(i).shape()[axis];
    HR_RETURN_IF_ERROR(CheckShape(shape));
  }
  HR_RETURN_IF_ERROR(NewOutput(call, 0, call.in(0).dtype(), shape).status());
  int64_t start = 0;
  for (size_t i = 0; i < count; ++i) {
    const int64_t size = call.in(i).shape()[axis];
    Band(shape, axis, start, size).Write(call.in(i), call.outputs[0].tensor());
    start += size;
  }
  return {};
}

Kernel Pack(Setup& setup) {
  return Moving([number = setup.attrs.Int("axis", 0)](Call& call) {
    if (call.inputs.empty()) return InvalidArgument("there is nothing to pack");
    const Shape& each = call.in(0).shape();
    HR_ASSIGN_OR_RETURN(const size_t axis, Axis(number, each.size() + 1));
    const Shape shape =
        Joined(Joined(Part(each, 0, axis), {std::ssize(call.inputs)}), Part(each, axis));
    HR_RETURN_IF_ERROR(NewOutput(call, 0, call.in(0).dtype(), shape).status());
    for (size_t i = 0; i < call.inputs.size(); ++i) {
      HR_RETURN_IF_ERROR(CheckSameShape(each, call.in(i).shape()));
      Band(shape, axis, i, 1).Write(call.in(i), call.outputs[0].tensor());
    }
    return Status();
  });
}

Kernel Unpack(Setup& setup) {
  return Moving([number = setup.attrs.Int("axis", 0)](Call& call) {
    const Shape& shape = call.in(0).shape();
    HR_ASSIGN_OR_RETURN(const size_t axis, Axis(number, shape.size()));
    if (shape[axis] != std::ssize(call.outputs)) {
      return InvalidArgument("the axis ", axis, " of ", ShapeText(shape), " does not unpack into ",
                             call.outputs.size());
    }
    const Shape each = Joined(Part(shape, 0, axis), Part(shape, axis + 1));
    for (size_t i = 0; i < call.outputs.size(); ++i) {
      const Window window = Band(shape, axis, i, 1);
      HR_RETURN_IF_ERROR(SetOutput(call, i, window.Read(call.device, call.in(0), each)));
    }
    return Status();
  });
}

Status SplitInto(Call& call, const Tensor& whole, size_t axis, const Shape& sizes) {
  int64_t start = 0;
  for (size_t i = 0; i < sizes.size(); start += sizes[i++]) {
    const Window window = Band(whole.shape(), axis, start, sizes[i]);
    HR_RETURN_IF_ERROR(SetOutput(call, i, window.Read(call.device, whole, window.sizes)));
  }
  return {};
}

Status Split(Call& call) {
  const Shape& shape = call.in(1).shape();
  HR_ASSIGN_OR_RETURN(const size_t axis, AxisIn(call.in(0), shape.size()));
  const int64_t count = std::ssize(call.outputs);
  if (count == 0 || shape[axis] % count != 0) {
    return InvalidArgument("the axis ", axis, " of ", ShapeText(shape), " does not split into ",
                           count);
  }
  return SplitInto(call, call.in(1), axis, Shape(count, shape[axis] / count));
}

// One size may be -1, which stands for the rest.
Status SplitUnevenly(Call& call) {
  const Shape& shape = call.in(0).shape();
  HR_ASSIGN_OR_RETURN(const size_t axis, AxisIn(call.in(2), shape.size()));
  HR_ASSIGN_OR_RETURN(const Ints wanted, Ints::Of(call.in(1), "size_splits"));
  HR_RETURN_IF_ERROR(CheckSameShape(call.in(1).shape(), {std::ssize(call.outputs)}));
  Shape sizes(wanted.size());
  int64_t rest = shape[axis];
  int64_t* open = nullptr;
  for (int64_t i = 0; i < wanted.size(); ++i) {
    if (wanted[i] == -1 && !open) {
      open = &sizes[i];
    } else if (wanted[i] >= 0 && wanted[i] <= rest) {
      rest -= sizes[i] = wanted[i];
    } else {
      return InvalidArgument("size_splits[", i, "] = ", wanted[i], " is not in [0, ", rest, "]");
    }
  }
  if (open) *open = std::exchange(rest, 0);
  if (rest != 0) return InvalidArgument("size_splits leave ", rest, " of ", shape[axis], " over");
  return SplitInto(call, call.in(0), axis, sizes);
}

Status Tile(Call& call) {
  const Shape& old = call.in(0).shape();
  HR_ASSIGN_OR_RETURN(const Shape multiples, ShapeIn(call.in(1), "multiples"));
  const auto misfit = [&] {
    return InvalidArgument("cannot tile ", ShapeText(old), " by ", ShapeText(multiples));
  };
  if (multiples.size() != old.size()) return misfit();
  const Strides strides = DenseStrides(old);
  Shape shape(old.size());
  Window window;
  for (size_t axis = 0; axis < old.size(); ++axis) {
    if (__builtin_mul_overflow(old[axis], multiples[axis], &shape[axis])) return misfit();
    window.sizes = Joined(std::move(window.sizes), {multiples[axis], old[axis]});
    window.strides = Joined(std::move(window.strides), {0, strides[axis]});
  }
  return SetOutput(call, 0, window.Read(call.device, call.in(0), std::move(shape)));
}

Status BroadcastTo(Call& call) {
  HR_ASSIGN_OR_RETURN(const Shape shape, ShapeIn(call.in(1), "the shape"));
  if (Broadcast(call.in(0).shape(), shape) != StatusOr<Shape>(shape)) {
    return InvalidArgument("cannot broadcast ", ShapeText(call.in(0).shape()), " to ",
                           ShapeText(shape));
  }
  return SetOutput(call, 0, Expand(call.device, call.in(0), shape));
}

Status Transpose(Call& call) {
  const Shape& old = call.in(0).shape();
  HR_ASSIGN_OR_RETURN(const Shape order, FewInts(call.in(1), "perm"));
  const Strides strides = DenseStrides(old);
  std::array<bool, kRankMax> is_used{};
  Window window;
  for (const int64_t number : order) {
    HR_ASSIGN_OR_RETURN(const size_t axis, Axis(number, old.size()));
    if (std::exchange(is_used[axis], true)) continue;
    window.sizes.push_back(old[axis]);
    window.strides.push_back(strides[axis]);
  }
  if (order.size() != old.size() || window.sizes.size() != old.size()) {
    return InvalidArgument(ShapeText(order), " is not an order of the axes of ", ShapeText(old));
  }
  return SetOutput(call, 0, window.Read(call.device, call.in(0), window.sizes));
}

Status Reverse(Call& call) {
  const Shape& shape = call.in(0).shape();
  HR_ASSIGN_OR_RETURN(const Shape axes, AxesIn(call.in(1), shape.size()));
  Window window{shape, DenseStrides(shape)};
  for (const int64_t axis : axes) {
    window.offset += (shape[axis] - 1) * window.strides[axis];
    window.strides[axis] *= -1;
  }
  return SetOutput(call, 0, window.Read(call.device, call.in(0), shape));
}

// With zeros, or with the third input if there is one.
Status Pad(Call& call) {
  const Shape& old = call.in(0).shape();
  HR_ASSIGN_OR_RETURN(const Ints paddings, Ints::Of(call.in(1), "paddings"));
  if (call.in(1).shape() != Shape{std::ssize(old), 2}) {
    return InvalidArgument("paddings of ", ShapeText(call.in(1).shape()), " do not fit ",
                           ShapeText(old));
  }
  Shape corner(old.size());
  Shape shape = old;
  for (int64_t i = 0; i < paddings.size(); ++i) {
    if (paddings[i] < 0 || __builtin_add_overflow(shape[i / 2], paddings[i], &shape[i / 2])) {
      return InvalidArgument("cannot pad ", ShapeText(old), " by ", paddings[i]);
    }
    if (i % 2 == 0) corner[i / 2] = paddings[i];
  }
  const bool has_fill = call.inputs.size() > 2;
  if (has_fill) HR_RETURN_IF_ERROR(CheckRank(call.in(2), 0, "constant_values"));
  HR_ASSIGN_OR_RETURN(char* to, NewOutput(call, 0, call.in(0).dtype(), shape));
  constexpr char kZero[16] = {};
  Repeat(has_fill ? Items<char>(call.in(2)) : kZero, ItemSize(call.in(0).dtype()), Count(shape),
         to);
  Window::Box(shape, corner, old).Write(call.in(0), call.outputs[0].tensor());
  return {};
}

// Fills the margins that Pad has left, an axis at a time. `gap` is 1 if the edge is not repeated.
Kernel MirrorPad(Setup& setup) {
  const std::string mode = setup.attrs.String("mode");
  setup.attrs.Require(mode == "REFLECT" || mode == "SYMMETRIC", "mode", "REFLECT or SYMMETRIC");
  return Moving([gap = mode == "REFLECT" ? 1 : 0](Call& call) {
    HR_RETURN_IF_ERROR(Pad(call));
    HR_ASSIGN_OR_RETURN(const Ints paddings, Ints::Of(call.in(1), "paddings"));
    const Tensor& padded = call.outputs[0].tensor();
    for (int64_t i = 0; i < paddings.size(); ++i) {
      const size_t axis = i / 2;
      const int64_t size = call.in(0).shape()[axis];
      const int64_t width = paddings[i];
      if (width == 0) continue;
      if (width > size - gap) {
        return InvalidArgument("cannot mirror ", ShapeText(call.in(0).shape()), " by ", width);
      }
      const bool is_before = i % 2 == 0;
      const int64_t edge = is_before ? width : paddings[i - 1] + size;
      const int64_t last = is_before ? edge + gap + width - 1 : edge - gap - 1;
      Window backwards = Band(padded.shape(), axis, last, width);
      backwards.strides[axis] *= -1;
      HR_ASSIGN_OR_RETURN(const Tensor margin,
                          backwards.Read(call.device, padded, backwards.sizes));
      Band(padded.shape(), axis, is_before ? 0 : edge, width).Write(margin, padded);
    }
    return Status();
  });
}

}  // namespace

constinit const OpTable kLayoutOps = {
    {"ConcatV2(values: N * T, axis: Tidx=int32) -> (output: T)", Mover<Concat>},
    {"Pack(values: N * T) -> (output: T)", Pack},
    {"Unpack(value: T) -> (output: num * T)", Unpack},
    {"Split(split_dim: int32, value: T) -> (output: num_split * T)", Mover<Split>},
    {"SplitV(value: T, size_splits: Tlen=int64, split_dim: int32) -> (output: num_split * T)",
     Mover<SplitUnevenly>},
    {"Tile(input: T, multiples: Tmultiples=int32) -> (output: T)", Mover<Tile>},
    {"BroadcastTo(input: T, shape: Tidx=int32) -> (output: T)", Mover<BroadcastTo>},
    {"Transpose(x: T, perm: Tperm=int32) -> (y: T)", Mover<Transpose>},
    {"Pad(input: T, paddings: Tpaddings=int32) -> (output: T)", Mover<Pad>},
    {"PadV2(input: T, paddings: Tpaddings=int32, constant_values: T) -> (output: T)", Mover<Pad>},
    {"MirrorPad(input: T, paddings: Tpaddings=int32) -> (output: T)", MirrorPad},
    {"ReverseV2(tensor: T, axis: Tidx=int32) -> (output: T)", Mover<Reverse>},
};

}  // namespace headrace::ops
