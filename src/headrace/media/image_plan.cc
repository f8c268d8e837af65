#include "headrace/media/image_plan.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "headrace/base/random.h"
#include "headrace/media/image_filter.h"

namespace headrace {
namespace {

// Halves round to even, as in Python.
double Round(double value) { return std::nearbyint(value); }

Interval CentredInterval(int size, int length) {
  if (length >= size) return {0, size};
  return {static_cast<int>(Round((size - length) / 2.0)), length};
}

Box DrawBox(const RandomResizedCrop& op, const ImageSize& size, Random& random) {
  const auto place = [&](int room, double length) {
    const int whole = static_cast<int>(length);
    return Interval{static_cast<int>(random.Below(room - whole + 1)), whole};
  };
  const double height = size.height;
  const double width = size.width;
  for (int attempt = 0; attempt < 10; ++attempt) {
    const double area = height * width * random.Uniform(op.scale_min, op.scale_max);
    const double ratio = std::exp(random.Uniform(std::log(op.ratio_min), std::log(op.ratio_max)));
    const double box_width = Round(std::sqrt(area * ratio));
    const double box_height = Round(std::sqrt(area / ratio));
    if (box_width >= 1 && box_width <= width && box_height >= 1 && box_height <= height) {
      return {place(size.height, box_height), place(size.width, box_width)};
    }
  }
  // The largest central box whose ratio is allowed.
  const auto centre = [](int room, double length) {
    const int whole = static_cast<int>(std::clamp<double>(Round(length), 1, room));
    return Interval{(room - whole) / 2, whole};
  };
  return {centre(size.height, width / op.ratio_min), centre(size.width, height * op.ratio_max)};
}

// Follows the operations forward to learn the sizes, then backward to learn which pixels count.
class Planner {
 public:
  explicit Planner(const ImageSize& size) : size_(size) {}

  Status Add(const Resize& op, Random& /*random*/) {
    int64_t height = op.height;
    int64_t width = op.width;
    if (op.width == 0) {
      const int shorter = std::min(size_.height, size_.width);
      height = int64_t{op.height} * size_.height / shorter;
      width = int64_t{op.height} * size_.width / shorter;
    }
    if (std::max(height, width) > kOutputSideMax || height * width > kOutputPixelsMax) {
      return DataError("resize: an image ", size_.height, " high and ", size_.width,
                       " wide would become ", height, " by ", width, "; the limits are ",
                       kOutputSideMax, " a side and ", kOutputPixelsMax, " pixels");
    }
    Reshape(Kind::kResize, static_cast<int>(height), static_cast<int>(width));
    return {};
  }

  Status Add(const CenterCrop& op, Random& /*random*/) {
    Crop({CentredInterval(size_.height, op.height), CentredInterval(size_.width, op.width)});
    Reshape(Kind::kPad, op.height, op.width);
    return {};
  }

  Status Add(const RandomResizedCrop& op, Random& random) {
    Crop(DrawBox(op, size_, random));
    Reshape(Kind::kResize, op.height, op.width);
    return {};
  }

  Status Add(const RandomFlip& op, Random& random) {
    if (random.Uniform() < op.probability) steps_.push_back({Kind::kMirror, size_, size_});
    return {};
  }

  static Status Add(const PixelOpPtr& op, Random& /*random*/) {
    return InvalidArgument(op->name(), " cannot be planned");
  }

  ImagePlan Finish() const {
    std::vector<ImagePass> passes;
    Box needed = WholeBox(size_);
    bool mirrored = false;  // By the steps between this one and the next pass.
    for (size_t i = steps_.size(); i-- > 0;) {
      const ImageStep& step = steps_[i];
      if (step.kind == Kind::kCrop) {
        needed.rows.begin += step.box.rows.begin;
        needed.columns.begin += step.box.columns.begin;
      } else if (step.kind == Kind::kMirror) {
        needed.columns = needed.columns.Mirrored(step.from.width);
        mirrored = !mirrored;
      } else {
        const bool resizes = step.kind == Kind::kResize;
        passes.push_back({.kind = resizes ? ImagePass::Kind::kResize : ImagePass::Kind::kPad,
                          .from = step.from,
                          .to = step.to,
                          .window = needed,
                          .mirror_result = std::exchange(mirrored, false)});
        needed = resizes ? Box{FilterSupport(step.from.height, step.to.height, needed.rows),
                               FilterSupport(step.from.width, step.to.width, needed.columns)}
                         : WholeBox(step.from);
      }
    }
    if (passes.empty()) passes.push_back({.from = size_, .to = size_, .window = WholeBox(size_)});
    std::ranges::reverse(passes);
    passes.front().mirror_source = mirrored;
    return {needed, std::move(passes), steps_};
  }

 private:
  using Kind = ImageStep::Kind;

  void Crop(const Box& box) {
    steps_.push_back(
        {Kind::kCrop, size_, {box.rows.length, box.columns.length, size_.channels}, box});
    size_ = steps_.back().to;
  }

  void Reshape(Kind kind, int height, int width) {
    const ImageSize to{height, width, size_.channels};
    const Box middle{{(height - size_.height) / 2, size_.height},
                     {(width - size_.width) / 2, size_.width}};
    if (to != size_) steps_.push_back({kind, size_, to, kind == Kind::kPad ? middle : Box{}});
    size_ = to;
  }

  ImageSize size_;  // After the steps so far.
  std::vector<ImageStep> steps_;
};

}  // namespace

StatusOr<ImagePlan> PlanImageOps(std::span<const ImageOp> ops, std::span<const uint64_t> keys,
                                 const ImageSize& size) {
  Planner planner(size);
  for (size_t i = 0; i < ops.size(); ++i) {
    Random random(keys[i]);
    HR_RETURN_IF_ERROR(std::visit([&](const auto& op) { return planner.Add(op, random); }, ops[i]));
  }
  return planner.Finish();
}

}  // namespace headrace
