// Ops that cut a box out of a tensor.
#include <algorithm>
#include <bit>

#include "headrace/ops/families.h"
#include "headrace/ops/strided.h"
#include "headrace/ops/tensors.h"
#include "headrace/ops/wrappers.h"

namespace headrace::ops {
namespace {

// A size of -1 stands for the rest.
Status SliceBox(Call& call) {
  const Shape& shape = call.in(0).shape();
  HR_ASSIGN_OR_RETURN(const Shape begin, FewInts(call.in(1), "begin"));
  HR_ASSIGN_OR_RETURN(const Shape wanted, FewInts(call.in(2), "size"));
  Shape sizes = wanted;
  bool fits = begin.size() == shape.size() && sizes.size() == shape.size();
  for (size_t axis = 0; fits && axis < shape.size(); ++axis) {
    const int64_t rest = begin[axis] < 0 ? -1 : shape[axis] - begin[axis];
    if (sizes[axis] == -1) sizes[axis] = rest;
    fits = sizes[axis] >= 0 && sizes[axis] <= rest;
  }
  if (!fits) {
    return InvalidArgument("cannot slice ", ShapeText(wanted), " at ", ShapeText(begin), " from ",
                           ShapeText(shape));
  }
  return SetOutput(call, 0, Window::Box(shape, begin, sizes).Read(call.device, call.in(0), sizes));
}

// Each has a bit for each term of an index such as [1:, ..., None, 3].
struct Masks {
  explicit Masks(AttrReader& attrs)
      : open_begin(attrs.Int("begin_mask", 0)),
        open_end(attrs.Int("end_mask", 0)),
        ellipsis(attrs.Int("ellipsis_mask", 0)),
        new_axis(attrs.Int("new_axis_mask", 0)),
        single(attrs.Int("shrink_axis_mask", 0)) {
    if (std::popcount(ellipsis) > 1)
      attrs.Refuse(InvalidArgument("there is more than one ellipsis"));
  }

  uint32_t open_begin;
  uint32_t open_end;
  uint32_t ellipsis;
  uint32_t new_axis;
  uint32_t single;
};

// Narrows a window from the whole tensor, one axis after another, by Python's rules.
class Cut {
 public:
  // The call's inputs 1 to 3 are the begins, ends and steps.
  static StatusOr<Cut> Of(const Call& call, const Masks& masks, const Shape& whole);

  const Window& window() const { return window_; }
  const Shape& shape() const { return shape_; }

 private:
  void TakeWhole(size_t axes) {
    for (; axes > 0; --axes) shape_.push_back(window_.sizes[axis_++]);
  }

  Status TakeOne(int64_t index) {
    const int64_t size = window_.sizes[axis_];
    if (index < -size || index >= size) {
      return InvalidArgument("the index ", index, " on the axis ", axis_, " is not in [", -size,
                             ", ", size, ")");
    }
    Narrow(index < 0 ? index + size : index, 1, 1);
    return {};
  }

  void TakeRange(std::optional<int64_t> begin, std::optional<int64_t> end, int64_t step) {
    const int64_t size = window_.sizes[axis_];
    const int64_t low = step > 0 ? 0 : -1;
    const int64_t high = low + size;
    const auto place = [&](int64_t index) {
      return std::clamp(index < 0 ? index + size : index, low, high);
    };
    const int64_t first = begin ? place(*begin) : step > 0 ? low : high;
    const int64_t span = (end ? place(*end) : step > 0 ? high : low) - first;
    const int64_t count = (span < 0) != (step < 0) ? 0 : span / step + (span % step != 0);
    shape_.push_back(count);
    Narrow(first, count, count > 1 ? step : 1);
  }

  void Narrow(int64_t first, int64_t count, int64_t step) {
    window_.offset += first * window_.strides[axis_];
    window_.strides[axis_] *= step;
    window_.sizes[axis_++] = count;
  }

  Window window_;
  Shape shape_;
  size_t axis_ = 0;
};

StatusOr<Cut> Cut::Of(const Call& call, const Masks& masks, const Shape& whole) {
  HR_ASSIGN_OR_RETURN(const Shape begins, FewInts(call.in(1), "begin"));
  HR_ASSIGN_OR_RETURN(const Shape ends, FewInts(call.in(2), "end"));
  HR_ASSIGN_OR_RETURN(const Shape steps, FewInts(call.in(3), "strides"));
  const uint64_t terms = (uint64_t{1} << steps.size()) - 1;
  const size_t named = std::popcount(terms & ~uint64_t{masks.ellipsis | masks.new_axis});
  if (begins.size() != steps.size() || ends.size() != steps.size() || named > whole.size()) {
    return InvalidArgument("cannot slice ", ShapeText(whole), " from ", ShapeText(begins), " to ",
                           ShapeText(ends), " by ", ShapeText(steps));
  }
  Cut cut;
  cut.window_ = {whole, DenseStrides(whole)};
  for (size_t i = 0; i < steps.size(); ++i) {
    const auto has = [&](uint32_t mask) { return (mask >> i & 1) != 0; };
    if (has(masks.ellipsis)) {
      cut.TakeWhole(whole.size() - named);
    } else if (has(masks.new_axis)) {
      cut.shape_.push_back(1);
    } else if (steps[i] == 0 || (has(masks.single) && steps[i] < 0)) {
      return InvalidArgument("strides[", i, "] must not be ", steps[i]);
    } else if (has(masks.single)) {
      HR_RETURN_IF_ERROR(cut.TakeOne(begins[i]));
    } else {
      cut.TakeRange(has(masks.open_begin) ? std::nullopt : std::optional(begins[i]),
                    has(masks.open_end) ? std::nullopt : std::optional(ends[i]), steps[i]);
    }
  }
  cut.TakeWhole(whole.size() - cut.axis_);
  return cut;
}

Kernel StridedSlice(Setup& setup) {
  return Moving([masks = Masks(setup.attrs)](Call& call) {
    HR_ASSIGN_OR_RETURN(const Cut cut, Cut::Of(call, masks, call.in(0).shape()));
    return SetOutput(call, 0, cut.window().Read(call.device, call.in(0), cut.shape()));
  });
}

Kernel StridedSliceGrad(Setup& setup) {
  return Moving([masks = Masks(setup.attrs)](Call& call) {
    HR_ASSIGN_OR_RETURN(const Shape whole, ShapeIn(call.in(0), "the shape"));
    HR_ASSIGN_OR_RETURN(const Cut cut, Cut::Of(call, masks, whole));
    HR_RETURN_IF_ERROR(CheckSameShape(cut.shape(), call.in(4).shape()));
    HR_RETURN_IF_ERROR(SetOutput(call, 0, Zeros(call.device, call.in(4).dtype(), whole)));
    cut.window().Write(call.in(4), call.outputs[0].tensor());
    return Status();
  });
}

}  // namespace

constinit const OpTable kSliceOps = {
    {"Slice(input: T, begin: Index, size: Index) -> (output: T)", Mover<SliceBox>},
    {"StridedSlice(input: T, begin: Index, end: Index, strides: Index) -> (output: T)",
     StridedSlice},
    {"StridedSliceGrad(shape: Index, begin: Index, end: Index, strides: Index, dy: T) -> "
     "(output: T)",
     StridedSliceGrad},
};

}  // namespace headrace::ops
