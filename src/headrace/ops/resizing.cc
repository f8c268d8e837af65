// Ops that resize batches of images. They sample where TensorFlow does, and do not antialias.
#include <algorithm>
#include <cmath>

#include "headrace/ops/families.h"
#include "headrace/ops/shared.h"
#include "headrace/ops/simd.h"
#include "headrace/ops/tensors.h"
#include "headrace/ops/wrappers.h"

namespace headrace::ops {
namespace {

// Where the new pixels lie among the old ones.
class Grid {
 public:
  explicit Grid(AttrReader& attrs)
      : aligns_corners_(attrs.Bool("align_corners", false)),
        uses_centers_(attrs.Bool("half_pixel_centers", false)) {
    if (aligns_corners_ && uses_centers_) {
      attrs.Refuse(InvalidArgument("align_corners and half_pixel_centers exclude each other"));
    }
  }

  // The indices are multiplied by `stride`.
  std::vector<Tap> Taps(int64_t old_size, int64_t size, int64_t stride) const {
    const auto index = [&](float place) {
      return std::clamp<int64_t>(static_cast<int64_t>(place), 0, old_size - 1) * stride;
    };
    std::vector<Tap> taps(size);
    for (int64_t i = 0; i < size; ++i) {
      const float place = Place(i, old_size, size) - (uses_centers_ ? 0.5F : 0);
      taps[i] = {index(std::floor(place)), index(std::ceil(place)), place - std::floor(place)};
    }
    return taps;
  }

  StatusOr<Tensor> Nearest(const Device& device, int64_t old_size, int64_t size) const {
    HR_ASSIGN_OR_RETURN(Tensor indices, NewTensor(device, DType::kInt64, {size}));
    for (int64_t i = 0; i < size; ++i) {
      const float place = Place(i, old_size, size);
      Items<int64_t>(indices)[i] =
          std::min(static_cast<int64_t>(aligns_corners_ ? std::round(place) : place), old_size - 1);
    }
    return indices;
  }

 private:
  float Place(int64_t index, int64_t old_size, int64_t size) const {
    const int64_t ends = aligns_corners_ && size > 1 ? 1 : 0;
    const float scale = static_cast<float>(old_size - ends) / static_cast<float>(size - ends);
    return (static_cast<float>(index) + (uses_centers_ ? 0.5F : 0)) * scale;
  }

  bool aligns_corners_;
  bool uses_centers_;
};

StatusOr<Shape> ResizedShape(const Call& call) {
  HR_RETURN_IF_ERROR(CheckRank(call.in(0), 4, "the images"));
  HR_ASSIGN_OR_RETURN(const Shape size, FewInts(call.in(1), "the size"));
  const Shape& old = call.in(0).shape();
  if (size.size() != 2 || size[0] <= 0 || size[1] <= 0 || Count(old, 1) == 0) {
    return InvalidArgument("cannot resize images of ", ShapeText(old), " to ", ShapeText(size));
  }
  return Shape{old[0], size[0], size[1], old[3]};
}

// The last two rows that were sampled across, as the next new row often needs them again.
class SampledRows {
 public:
  SampledRows(const Tensor& images, const RowTaps& taps)
      : images_(images),
        taps_(taps),
        stride_(taps.count * taps.channels + kRowSlackItems),
        items_(2 * stride_) {}

  // A row stays until one is asked for that is an even number of rows away.
  const float* At(int64_t row) {
    float* to = items_.data() + row % 2 * stride_;
    if (std::exchange(held_[row % 2], row) == row) return to;
    if (images_.dtype() == DType::kUint8) {
      Pixels().sample_bytes(Items<uint8_t>(images_) + row * taps_.row_items, taps_, to);
    } else {
      Pixels().sample_floats(Items<float>(images_) + row * taps_.row_items, taps_, to);
    }
    return to;
  }

 private:
  const Tensor& images_;
  const RowTaps taps_;
  const int64_t stride_;
  std::vector<float> items_;
  int64_t held_[2] = {-1, -1};
};

Status ResizeBilinear(Call& call, const Grid& grid) {
  HR_ASSIGN_OR_RETURN(const Shape shape, ResizedShape(call));
  const Shape& old = call.in(0).shape();
  const bool stays_bytes = call.in(0).dtype() == DType::kUint8 && shape != old;
  HR_ASSIGN_OR_RETURN(const Tensor images, Convert(call.device, call.in(0),
                                                   stays_bytes ? DType::kUint8 : DType::kFloat32));
  if (shape == old) return SetOutput(call, 0, images);
  HR_RETURN_IF_ERROR(NewOutput(call, 0, DType::kFloat32, shape).status());
  if (shape[0] == 0) return {};
  const std::vector<Tap> down = grid.Taps(old[1], shape[1], 1);
  const std::vector<Tap> across = grid.Taps(old[2], shape[2], old[3]);
  SampledRows rows(images, {across.data(), shape[2], old[3], Count(old, 2)});
  const int64_t row_items = Count(shape, 2);
  float* to = Items<float>(call.outputs[0].tensor());
  for (int64_t top = 0; top < old[0] * old[1]; top += old[1]) {
    for (const Tap& tap : down) {
      Pixels().blend(rows.At(top + tap.first), rows.At(top + tap.second), tap.weight, to,
                     row_items);
      to += row_items;
    }
  }
  return {};
}

Status ResizeNearest(Call& call, const Grid& grid) {
  HR_ASSIGN_OR_RETURN(const Shape shape, ResizedShape(call));
  Tensor images = call.in(0);
  for (const int axis : {1, 2}) {
    HR_ASSIGN_OR_RETURN(const Tensor indices,
                        grid.Nearest(call.device, images.shape()[axis], shape[axis]));
    HR_ASSIGN_OR_RETURN(images, Gather(call.device, images, indices, axis, 0));
  }
  return SetOutput(call, 0, std::move(images));
}

template <Status (*kResize)(Call&, const Grid&)>
Kernel Resizing(Setup& setup) {
  return OnTensors([grid = Grid(setup.attrs)](Call& call) { return kResize(call, grid); });
}

}  // namespace

constinit const OpTable kResizingOps = {
    {"ResizeBilinear(images: T, size: int32) -> (resized_images: float32)",
     Resizing<ResizeBilinear>},
    {"ResizeNearestNeighbor(images: T, size: int32) -> (resized_images: T)",
     Resizing<ResizeNearest>},
};

}  // namespace headrace::ops
