// Ops that change the colours of images.
#include <cmath>

#include "headrace/ops/families.h"
#include "headrace/ops/tensors.h"
#include "headrace/ops/wrappers.h"

namespace headrace::ops {
namespace {

// Returns the op's factor, after it has made an output like the images.
StatusOr<float> Prepare(Call& call, bool needs_rgb) {
  const Shape& shape = call.in(0).shape();
  if (call.in(0).dtype() != DType::kFloat32) return Unsupported(call.in(0).dtype());
  if (shape.size() < 3 || (needs_rgb && shape.back() != 3)) {
    return InvalidArgument("the shape ", ShapeText(shape), " does not end in [height, width, ",
                           needs_rgb ? "3]" : "channels]");
  }
  HR_RETURN_IF_ERROR(CheckRank(call.in(1), 0, "the amount"));
  HR_RETURN_IF_ERROR(NewOutput(call, 0, DType::kFloat32, shape).status());
  return *Items<float>(call.in(1));
}

// Scales each item's distance from the mean of its image's channel.
Status AdjustContrast(Call& call) {
  HR_ASSIGN_OR_RETURN(const float factor, Prepare(call, false));
  const Shape& shape = call.in(0).shape();
  const int64_t channels = shape.back();
  const int64_t image_items = Count(shape, shape.size() - 3);
  const float* from = Items<float>(call.in(0));
  float* to = Items<float>(call.outputs[0].tensor());
  for (int64_t start = 0; start < Count(shape); start += image_items) {
    const int64_t pixels = image_items / channels;
    for (int64_t first = start; first < start + channels; ++first) {
      double sum = 0;
#pragma omp simd reduction(+ : sum)
      for (int64_t i = 0; i < pixels; ++i) sum += from[first + i * channels];
      const auto mean = static_cast<float>(sum / static_cast<double>(pixels));
      for (int64_t i = first; i < start + image_items; i += channels) {
        to[i] = (from[i] - mean) * factor + mean;
      }
    }
  }
  return {};
}

// These choose without branches, so that the loops over pixels vectorise.
float Larger(float x, float y) { return x > y ? x : y; }
float Smaller(float x, float y) { return x < y ? x : y; }

struct Pixel {
  float High() const { return Larger(red, Larger(green, blue)); }
  float Low() const { return Smaller(red, Smaller(green, blue)); }

  float red;
  float green;
  float blue;
};

// Sets each pixel of the prepared output to change(pixel).
template <typename Change>
Status ChangePixels(const Call& call, const Change change) {
  const float* from = Items<float>(call.in(0));
  float* to = Items<float>(call.outputs[0].tensor());
  const auto change_at = [=](int64_t i) {
    const Pixel pixel = change(Pixel{from[i], from[i + 1], from[i + 2]});
    to[i] = pixel.red;
    to[i + 1] = pixel.green;
    to[i + 2] = pixel.blue;
  };
  const int64_t pixels = Count(call.in(0)) / 3;
#pragma omp simd
  for (int64_t i = 0; i < pixels; ++i) change_at(3 * i);
  return {};
}

// Keeps each pixel's hue and its largest channel.
Status AdjustSaturation(Call& call) {
  HR_ASSIGN_OR_RETURN(const float factor, Prepare(call, true));
  return ChangePixels(call, [=](Pixel pixel) -> Pixel {
    const float high = pixel.High();
    const float range = high - pixel.Low();
    const float new_range = Smaller(Larger(range * factor, 0), Larger(high, 0));
    const float stretch = range > 0 ? new_range / range : 0;
    const auto stretched = [=](float channel) { return high - (high - channel) * stretch; };
    return {stretched(pixel.red), stretched(pixel.green), stretched(pixel.blue)};
  });
}

// A channel's share of the range, for a hue in (-6, 12) that counts sixths of a turn from its own.
float Share(float hue) {
  const float turned = hue < 0 ? hue + 6 : hue > 6 ? hue - 6 : hue;
  return Smaller(Larger(std::abs(turned - 3) - 1, 0), 1);
}

// Keeps each pixel's largest and smallest values.
Status AdjustHue(Call& call) {
  HR_ASSIGN_OR_RETURN(const float turns, Prepare(call, true));
  const float shift = 6 * (turns - std::floor(turns));
  return ChangePixels(call, [=](Pixel pixel) -> Pixel {
    const auto [red, green, blue] = pixel;
    const float high = pixel.High();
    const float low = pixel.Low();
    const float range = high - low;
    const float nearest = high == red ? 0.0F : high == green ? 2.0F : 4.0F;
    const float lean = high == red ? green - blue : high == green ? blue - red : red - green;
    const float hue = nearest + (range > 0 ? lean / range : 0) + shift;
    return {low + range * Share(hue), low + range * Share(hue - 2), low + range * Share(hue - 4)};
  });
}

}  // namespace

constinit const OpTable kColorOps = {
    {"AdjustContrastv2(images: T=float32, contrast_factor: float32) -> (output: T)",
     Plain<AdjustContrast>},
    {"AdjustSaturation(images: T=float32, scale: float32) -> (output: T)", Plain<AdjustSaturation>},
    {"AdjustHue(images: T=float32, delta: float32) -> (output: T)", Plain<AdjustHue>},
};

}  // namespace headrace::ops
