// Ops that choose a random crop. With a seed they choose TensorFlow's, so the order of the draws
// and the rounding must stay as they are.
#include <algorithm>
#include <cmath>

#include "headrace/ops/families.h"
#include "headrace/ops/random_stream.h"
#include "headrace/ops/tensors.h"
#include "headrace/ops/wrappers.h"

namespace headrace::ops {
namespace {

constexpr int64_t kAttemptsMax = 100'000;
constexpr int64_t kSideMax = 1 << 30;

struct Rectangle {
  float Area() const { return static_cast<float>(height * width); }
  float SharedArea(const Rectangle& other) const {
    const int64_t rows =
        std::min(top + height, other.top + other.height) - std::max(top, other.top);
    const int64_t columns =
        std::min(left + width, other.left + other.width) - std::max(left, other.left);
    return rows < 0 || columns < 0 ? 0 : static_cast<float>(rows * columns);
  }

  int64_t top = 0;
  int64_t left = 0;
  int64_t height = 0;
  int64_t width = 0;
};

struct Bounds {
  float low;
  float high;
};

Bounds BoundsIn(AttrReader& attrs, const char* name, Bounds fallback, float limit) {
  if (!attrs.Has(name)) return fallback;
  const std::vector<float> ends = attrs.Floats(name);
  const auto fits = [&](float end) { return end > 0 && end <= limit; };
  if (ends.size() == 2 && std::ranges::all_of(ends, fits)) return {ends[0], ends[1]};
  attrs.Refuse(InvalidArgument("the attr '", name, "' must be two numbers in (0, ", limit, "]"));
  return fallback;
}

int64_t Rounded(float length) { return std::lrint(std::min(length, 2.0F * kSideMax)); }

class Sampler {
 public:
  explicit Sampler(AttrReader& attrs)
      : ratios_(BoundsIn(attrs, "aspect_ratio_range", {0.75F, 1.33F}, kSideMax)),
        areas_(BoundsIn(attrs, "area_range", {0.05F, 1}, 1)),
        attempts_(attrs.Int("max_attempts", 100)),
        allows_no_boxes_(attrs.Bool("use_image_if_no_bounding_boxes", false)) {
    if (attempts_ < 1 || attempts_ > kAttemptsMax) {
      attrs.Refuse(InvalidArgument("the attr 'max_attempts' must be from 1 to ", kAttemptsMax));
    }
  }

  int64_t attempts() const { return attempts_; }
  Status Run(Call& call, Philox source) const;

 private:
  StatusOr<std::vector<Rectangle>> Objects(const Tensor& boxes, const Rectangle& image) const;
  std::optional<Rectangle> Propose(const Rectangle& image, Philox& source) const;

  Bounds ratios_;  // Of width to height.
  Bounds areas_;   // As shares of the image's.
  int64_t attempts_;
  bool allows_no_boxes_;
};

StatusOr<std::vector<Rectangle>> Sampler::Objects(const Tensor& boxes,
                                                  const Rectangle& image) const {
  if (boxes.shape().size() != 3 || boxes.shape()[2] != 4) {
    return InvalidArgument("bounding_boxes must be [batch, count, 4], not ",
                           ShapeText(boxes.shape()));
  }
  const std::span ends(Items<float>(boxes), Count(boxes));
  if (ends.empty() && allows_no_boxes_) return std::vector{image};
  if (ends.empty()) return InvalidArgument("there is no box; set use_image_if_no_bounding_boxes");
  for (const float end : ends) {
    const bool is_inside = end >= 0 && end <= 1;
    if (!is_inside) return InvalidArgument("a box's side is at ", end, ", not in [0, 1]");
  }
  std::vector<Rectangle> objects;
  for (size_t i = 0; i < ends.size(); i += 4) {
    const auto pixel = [&](size_t end, int64_t side) {
      return static_cast<int64_t>(ends[i + end] * static_cast<float>(side));
    };
    const int64_t top = pixel(0, image.height);
    const int64_t left = pixel(1, image.width);
    objects.push_back({top, left, pixel(2, image.height) - top, pixel(3, image.width) - left});
  }
  return objects;
}

// Draws a ratio, then a height among those that give an allowed area, then a corner.
std::optional<Rectangle> Sampler::Propose(const Rectangle& image, Philox& source) const {
  const float ratio = source.Uniform<float>() * (ratios_.high - ratios_.low) + ratios_.low;
  if (ratio <= 0 || areas_.low > areas_.high || image.Area() == 0) return std::nullopt;
  const auto area_of = [&](float share) {
    return share * static_cast<float>(image.width) * static_cast<float>(image.height);
  };
  const auto sized = [&](int64_t height) {
    return Rectangle{.height = height, .width = Rounded(static_cast<float>(height) * ratio)};
  };
  const Bounds area = {area_of(areas_.low), area_of(areas_.high)};
  int64_t tallest = Rounded(std::sqrt(area.high / ratio));
  if (sized(tallest).width > image.width) {
    tallest = static_cast<int64_t>((static_cast<double>(image.width) + 0.5 - 1e-7F) / ratio);
    if (sized(tallest).width > image.width) --tallest;
  }
  tallest = std::min(tallest, image.height);
  const int64_t shortest = std::min(Rounded(std::sqrt(area.low / ratio)), tallest);
  Rectangle crop =
      sized(shortest + (shortest < tallest ? source.Below(tallest - shortest + 1) : 0));
  // Rounding may have left the area just outside its range.
  if (crop.Area() < area.low) crop = sized(crop.height + 1);
  if (crop.Area() > area.high) crop = sized(crop.height - 1);
  if (crop.Area() < area.low || crop.Area() > area.high || crop.height < 1 || crop.width < 1 ||
      crop.height > image.height || crop.width > image.width) {
    return std::nullopt;
  }
  if (crop.height < image.height) crop.top = source.Below(image.height - crop.height);
  if (crop.width < image.width) crop.left = source.Below(image.width - crop.width);
  return crop;
}

Status SetCrop(Call& call, const Rectangle& crop, const Rectangle& image) {
  const Type type = call.inputs[0].type();
  HR_RETURN_IF_ERROR(SetInts(call, 0, type, {3}, Shape{crop.top, crop.left, 0}));
  HR_RETURN_IF_ERROR(SetInts(call, 1, type, {3}, Shape{crop.height, crop.width, -1}));
  HR_RETURN_IF_ERROR(NewOutput(call, 2, DType::kFloat32, {1, 1, 4}).status());
  const int64_t ends[] = {crop.top, crop.left, crop.top + crop.height, crop.left + crop.width};
  for (int i = 0; i < 4; ++i) {
    Items<float>(call.outputs[2].tensor())[i] =
        static_cast<float>(ends[i]) / static_cast<float>(i % 2 == 0 ? image.height : image.width);
  }
  return {};
}

// The crop is the first proposal that covers enough of some object, or else the whole image.
Status Sampler::Run(Call& call, Philox source) const {
  HR_ASSIGN_OR_RETURN(const Shape size, FewInts(call.in(0), "image_size"));
  if (size.size() != 3 || std::min(size[0], size[1]) < 0 || std::max(size[0], size[1]) > kSideMax) {
    return InvalidArgument(ShapeText(size), " is not an image's height, width and channels");
  }
  const Rectangle image{.height = size[0], .width = size[1]};
  HR_ASSIGN_OR_RETURN(const std::vector<Rectangle> objects, Objects(call.in(1), image));
  HR_RETURN_IF_ERROR(CheckRank(call.in(2), 0, "min_object_covered"));
  const float covered_min = *Items<float>(call.in(2));
  if (!(covered_min >= 0)) return InvalidArgument("min_object_covered must not be ", covered_min);
  for (int64_t attempt = 0; attempt < attempts_; ++attempt) {
    const std::optional<Rectangle> crop = Propose(image, source);
    const auto is_covered = [&](const Rectangle& object) {
      return object.Area() >= 1 && crop->SharedArea(object) / object.Area() >= covered_min;
    };
    if (crop && std::ranges::any_of(objects, is_covered)) return SetCrop(call, *crop, image);
  }
  return SetCrop(call, image, image);
}

Kernel StatefulSampler(Setup& setup) {
  return OnTensors([sampler = Sampler(setup.attrs), stream = RandomStream(setup)](Call& call) {
    return sampler.Run(call, stream.Take(sampler.attempts()));
  });
}

Kernel StatelessSampler(Setup& setup) {
  return OnTensors([sampler = Sampler(setup.attrs)](Call& call) {
    HR_ASSIGN_OR_RETURN(const Philox source, GeneratorForSeed(call.in(3)));
    return sampler.Run(call, source);
  });
}

}  // namespace

constinit const OpTable kBoxOps = {
    {"SampleDistortedBoundingBoxV2(image_size: T, bounding_boxes: float32, "
     "min_object_covered: float32) -> (begin: T, size: T, bboxes: float32)",
     StatefulSampler, true},
    {"StatelessSampleDistortedBoundingBox(image_size: T, bounding_boxes: float32, "
     "min_object_covered: float32, seed: Tseed) -> (begin: T, size: T, bboxes: float32)",
     StatelessSampler},
};

}  // namespace headrace::ops
