#include "headrace/media/image_plan.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

#include "headrace/base/random.h"

namespace headrace {
namespace {

// Halves round to even, as in Python.
double Round(double value) { return std::nearbyint(value); }

Interval CentredInterval(int size, int length) {
  if (length >= size) return {0, size};
  return {static_cast<int>(Round((size - length) / 2.0)), length};
}

Interval DrawInterval(int size, int length, Random& random) {
  return {static_cast<int>(random.Below(size - length + 1)), length};
}

Box DrawBox(const RandomResizedCrop& op, const ImageSize& size, Random& random) {
  const double height = size.height;
  const double width = size.width;
  for (int attempt = 0; attempt < 10; ++attempt) {
    const double area = height * width * random.Uniform(op.scale_min, op.scale_max);
    const double ratio = std::exp(random.Uniform(std::log(op.ratio_min), std::log(op.ratio_max)));
    const double box_width = Round(std::sqrt(area * ratio));
    const double box_height = Round(std::sqrt(area / ratio));
    if (box_width >= 1 && box_width <= width && box_height >= 1 && box_height <= height) {
      return {DrawInterval(size.height, static_cast<int>(box_height), random),
              DrawInterval(size.width, static_cast<int>(box_width), random)};
    }
  }
  // The largest central box whose ratio is allowed.
  const auto centre = [](int room, double length) {
    const int whole = static_cast<int>(std::clamp<double>(Round(length), 1, room));
    return Interval{(room - whole) / 2, whole};
  };
  return {centre(size.height, width / op.ratio_min), centre(size.width, height * op.ratio_max)};
}

// The pixels of a row of `length` that show in `window` once the row is padded to begin at `begin`.
Interval ShownByPadding(int begin, int length, PadMode mode, Interval window) {
  int low = length;
  int high = 0;
  for (int i = window.begin; i < window.end(); ++i) {
    const int shown = PaddedIndex(i - begin, length, mode);
    low = std::min(low, shown);
    high = std::max(high, shown);
  }
  return {low, high + 1 - low};
}

// Sets pass.source from pass.window.
void FindPassSource(ImagePass& pass) {
  const auto [rows, columns] = pass.window;
  if (const auto* pad = std::get_if<ImagePass::Padding>(&pass.work)) {
    pass.source = {ShownByPadding(pad->corner.row, pass.from.height, pad->mode, rows),
                   ShownByPadding(pad->corner.column, pass.from.width, pad->mode, columns)};
    return;
  }
  const auto support = [](const AxisResize& axis, Interval window) {
    const Interval stored = FilterSupport(axis, window);
    return Interval{stored.begin * axis.reduction - axis.phase, stored.length * axis.reduction};
  };
  const auto& resize = std::get<ImagePass::Resizing>(pass.work);
  pass.source = {support(resize.rows, rows), support(resize.columns, columns)};
}

// Follows the operations forward to learn the sizes, then backward to learn which pixels count.
class Planner {
 public:
  Planner(const ImageSize& size, const std::optional<Point>& block_corner)
      : size_(size), block_corner_(block_corner) {}

  Status Add(const Resize& op, Random& /*random*/) {
    int64_t height = op.height;
    int64_t width = op.width;
    if (op.width == 0) {
      const int shorter = std::min(size_.height, size_.width);
      height = int64_t{op.height} * size_.height / shorter;
      width = int64_t{op.height} * size_.width / shorter;
    }
    if (const int64_t longer = std::max(height, width); op.side_max && longer > *op.side_max) {
      height = std::max<int64_t>(height * *op.side_max / longer, 1);
      width = std::max<int64_t>(width * *op.side_max / longer, 1);
    }
    return ResizeTo("resize", height, width, op.interpolation);
  }

  Status Add(const CenterCrop& op, Random& /*random*/) {
    Crop({CentredInterval(size_.height, op.height), CentredInterval(size_.width, op.width)});
    PadTo(op.height, op.width, {{(op.height - size_.height) / 2, (op.width - size_.width) / 2}});
    return {};
  }

  Status Add(const RandomResizedCrop& op, Random& random) {
    Crop(DrawBox(op, size_, random));
    const Interpolation drawn = op.interpolations[random.Below(op.interpolations.size())];
    return ResizeTo("random_resized_crop", op.height, op.width, drawn);
  }

  Status Add(const PadImage& op, Random& /*random*/) { return AddBorder("pad_image", op); }

  Status Add(const RandomCrop& op, Random& random) {
    const int height = size_.height + op.pad.top + op.pad.bottom;
    const int width = size_.width + op.pad.left + op.pad.right;
    if (!op.pad_if_needed && (height < op.height || width < op.width)) {
      return DataError("random_crop: the image is ", height, " high and ", width,
                       " wide, with any padding, which is too small for a crop of ", op.height,
                       " by ", op.width, "; pass pad_if_needed=True, or resize it first");
    }
    PadImage pad = op.pad;
    for (int* side : {&pad.top, &pad.bottom}) *side += std::max(op.height - height, 0);
    for (int* side : {&pad.left, &pad.right}) *side += std::max(op.width - width, 0);
    HR_RETURN_IF_ERROR(AddBorder("random_crop", pad));
    Crop({DrawInterval(size_.height, op.height, random),
          DrawInterval(size_.width, op.width, random)});
    return {};
  }

  Status Add(const RandomFlip& op, Random& random) {
    if (random.Uniform() >= op.probability) return {};
    steps_.push_back({op.vertical ? Kind::kFlipRows : Kind::kMirror, size_, size_});
    if (block_corner_ && op.vertical) block_corner_->row = size_.height - block_corner_->row;
    if (block_corner_ && !op.vertical) block_corner_->column = size_.width - block_corner_->column;
    return {};
  }

  static Status Add(const PixelOpPtr& op, Random& /*random*/) {
    return InvalidArgument(op->name(), " cannot be planned");
  }

  ImagePlan Finish() && {
    Box needed = WholeBox(size_);
    ImagePass::Mirrors mirrored;  // By the steps between this one and the next pass.
    auto pass = passes_.rbegin();
    for (auto step = steps_.rbegin(); step != steps_.rend(); ++step) {
      if (step->kind == Kind::kCrop) {
        needed.rows.begin += step->box.rows.begin;
        needed.columns.begin += step->box.columns.begin;
      } else if (step->kind == Kind::kMirror) {
        needed.columns = needed.columns.Mirrored(step->from.width);
        mirrored.columns = !mirrored.columns;
      } else if (step->kind == Kind::kFlipRows) {
        needed.rows = needed.rows.Mirrored(step->from.height);
        mirrored.rows = !mirrored.rows;
      } else {
        pass->window = needed;
        pass->mirror_result = std::exchange(mirrored, {});
        FindPassSource(*pass);
        needed = pass++->source;
      }
    }
    if (passes_.empty()) {
      passes_.push_back({size_, size_, ImagePass::Padding{}, WholeBox(size_), WholeBox(size_)});
    }
    passes_.front().mirror_source = mirrored;
    return {needed, reduction_, std::move(passes_), std::move(steps_)};
  }

 private:
  using Kind = ImageStep::Kind;

  Status CheckNewSize(const char* stage, int64_t height, int64_t width) const {
    if (std::max(height, width) <= kOutputSideMax && height * width <= kOutputPixelsMax) return {};
    return DataError(stage, ": an image ", size_.height, " high and ", size_.width,
                     " wide would become ", height, " by ", width, "; the limits are ",
                     kOutputSideMax, " a side and ", kOutputPixelsMax, " pixels");
  }

  void Crop(const Box& box) {
    steps_.push_back(
        {Kind::kCrop, size_, {box.rows.length, box.columns.length, size_.channels}, box});
    size_ = steps_.back().to;
    if (!block_corner_) return;
    block_corner_->row -= box.rows.begin;
    block_corner_->column -= box.columns.begin;
  }

  Status AddBorder(const char* stage, const PadImage& op) {
    if (op.fill.size() != 1 && std::cmp_not_equal(op.fill.size(), size_.channels)) {
      return DataError(stage, ": a fill of ", op.fill.size(),
                       " values does not fit an image whose channel count is ", size_.channels);
    }
    const auto kept = [](int length, int before, int after) {
      return Interval{std::max(-before, 0), length + std::min(before, 0) + std::min(after, 0)};
    };
    const Box box{kept(size_.height, op.top, op.bottom), kept(size_.width, op.left, op.right)};
    if (box.rows.length < 1 || box.columns.length < 1) {
      return DataError(stage, ": the negative padding leaves nothing of an image ", size_.height,
                       " high and ", size_.width, " wide");
    }
    const int height = size_.height + op.top + op.bottom;
    const int width = size_.width + op.left + op.right;
    if (height > box.rows.length || width > box.columns.length) {
      HR_RETURN_IF_ERROR(CheckNewSize(stage, height, width));
    }
    if (box != WholeBox(size_)) Crop(box);
    ImagePass::Padding padding{{std::max(op.top, 0), std::max(op.left, 0)}, op.mode};
    for (int c = 0; c < size_.channels; ++c) padding.fill[c] = op.fill[c % op.fill.size()];
    PadTo(height, width, padding);
    return {};
  }

  void PadTo(int height, int width, const ImagePass::Padding& padding) {
    const ImageSize to{height, width, size_.channels};
    if (to == size_) return;
    const Box place{{padding.corner.row, size_.height}, {padding.corner.column, size_.width}};
    steps_.push_back({Kind::kPad, size_, to, place, padding.mode});
    passes_.push_back({size_, to, padding});
    size_ = to;
    block_corner_.reset();
  }

  Status ResizeTo(const char* stage, int64_t height, int64_t width, Interpolation interpolation) {
    HR_RETURN_IF_ERROR(CheckNewSize(stage, height, width));
    if (interpolation == Interpolation::kBicubic) {  // See ResampleAndClip.
      const bool fits = width <= size_.width || size_.height * width <= kOutputPixelsMax;
      if (!fits) return CheckNewSize(stage, size_.height, width);
    }
    // Only the first resize counts, even if it changes nothing. So the pixels do not depend on
    // whether the operations after it are planned with it.
    const std::optional<Point> corner = std::exchange(block_corner_, std::nullopt);
    const ImageSize to{static_cast<int>(height), static_cast<int>(width), size_.channels};
    if (to == size_) return {};
    ImagePass::Resizing resizing{{size_.height, to.height, interpolation},
                                 {size_.width, to.width, interpolation}};
    if (corner && interpolation != Interpolation::kNearest) {
      const int scale = std::min(size_.height / to.height, size_.width / to.width);
      reduction_ = static_cast<int>(std::bit_floor<unsigned>(std::clamp(scale, 1, 8)));
      resizing.rows.reduction = resizing.columns.reduction = reduction_;
      resizing.rows.phase = -corner->row & (reduction_ - 1);
      resizing.columns.phase = -corner->column & (reduction_ - 1);
    }
    steps_.push_back({Kind::kResize, size_, to});
    passes_.push_back({size_, to, resizing});
    size_ = to;
    return {};
  }

  ImageSize size_;                     // After the steps so far.
  std::optional<Point> block_corner_;  // Likewise. Empty once the input can no longer be reduced.
  int reduction_ = 1;
  std::vector<ImageStep> steps_;
  std::vector<ImagePass> passes_;  // One for each step that pads or resizes.
};

}  // namespace

StatusOr<ImagePlan> PlanImageOps(std::span<const ImageOp> ops, std::span<const uint64_t> keys,
                                 const ImageSize& size, const std::optional<Point>& block_corner) {
  Planner planner(size, block_corner);
  for (size_t i = 0; i < ops.size(); ++i) {
    Random random(keys[i]);
    HR_RETURN_IF_ERROR(std::visit([&](const auto& op) { return planner.Add(op, random); }, ops[i]));
  }
  return std::move(planner).Finish();
}

}  // namespace headrace
