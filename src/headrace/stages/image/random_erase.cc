// random_erase: covers random boxes with a value or with noise, as torchvision and timm do.
#include <cmath>
#include <optional>

#include "headrace/media/distributions.h"
#include "headrace/media/image_occlusion.h"
#include "headrace/media/image_values.h"
#include "headrace/stages/image/fusion.h"

namespace headrace {
namespace {

using Erase = v1::ImageStage::RandomErase;

Planes PlanesToErase(const ImageLayout& layout) {
  const auto [height, width, channels] = layout.size;
  const size_t count = layout.channels_first ? channels : 1;
  return {count, height, width, ItemSize(layout.dtype) * (layout.channels_first ? 1 : channels)};
}

class RandomEraseOp final : public ArrayOp {
 public:
  explicit RandomEraseOp(Erase erase) : erase_(std::move(erase)) {}

  Status Apply(const ImageArray& image, Random& random) const override {
    if (Status status = CheckFill(image.layout); !status.ok()) {
      return WithContext(status, "random_erase");
    }
    if (random.Uniform() >= erase_.probability()) return {};
    const uint64_t count =
        erase_.count_min() + random.Below(erase_.count_max() - erase_.count_min() + 1);
    for (uint64_t i = 0; i < count; ++i) {
      const std::optional<Box> box = DrawBox(image.layout.size, count, random);
      if (box) Fill(image, *box, Random(random.Next()));
    }
    return {};
  }

 private:
  Status CheckFill(const ImageLayout& layout) const {
    const bool has_levels = layout.dtype == DType::kUint8;
    if (has_levels && erase_.fill() != Erase::VALUE) {
      return DataError(
          "a random value has a mean of 0 and a deviation of 1, which uint8 cannot hold; put "
          "random_erase() after normalize()");
    }
    if (erase_.value_size() > 1 && erase_.value_size() != layout.size.channels) {
      return DataError(erase_.value_size(), " values do not fit an image whose channel count is ",
                       layout.size.channels);
    }
    for (const float value : erase_.value()) {
      if (has_levels && (value < 0 || value > 255 || value != std::floor(value))) {
        return DataError("before normalize(), value must be a whole level from 0 to 255, not ",
                         value);
      }
      if (layout.dtype == DType::kFloat16 && std::abs(value) > kFloat16Max) {
        return DataError("float16 cannot hold the value ", value);
      }
    }
    return {};
  }

  // One of `count` boxes, which share the area. None if no attempt fits the image.
  std::optional<Box> DrawBox(const ImageSize& size, uint64_t count, Random& random) const {
    constexpr int kAttempts = 10;
    const double whole = static_cast<double>(size.height) * size.width / static_cast<double>(count);
    const auto place = [&](double length, int side) {
      const auto pixels = static_cast<int>(length);
      return Interval{static_cast<int>(random.Below(side - pixels + 1)), pixels};
    };
    for (int attempt = 0; attempt < kAttempts; ++attempt) {
      const double area = whole * random.Uniform(erase_.scale().low(), erase_.scale().high());
      const double ratio =
          std::exp(random.Uniform(std::log(erase_.ratio().low()), std::log(erase_.ratio().high())));
      const double height = std::nearbyint(std::sqrt(area * ratio));
      const double width = std::nearbyint(std::sqrt(area / ratio));
      if (height < size.height && width < size.width) {
        return Box{place(height, size.height), place(width, size.width)};
      }
    }
    return std::nullopt;
  }

  void Fill(const ImageArray& image, const Box& box, Random random) const {
    const Planes planes = PlanesToErase(image.layout);
    if (erase_.fill() == Erase::NOISE) {
      return FillBoxWithNoise(planes, box, image.layout.dtype, random, image.data);
    }
    std::vector<float> colour(image.layout.size.channels);
    for (int c = 0; c < image.layout.size.channels; ++c) {
      colour[c] = erase_.fill() == Erase::VALUE
                      ? erase_.value(c % erase_.value_size())
                      : NormalQuantiles()[random.Below(NormalQuantiles().size())];
    }
    FillBox(planes, box, ConvertValues(colour, image.layout.dtype), image.data);
  }

  Erase erase_;
};

Status CheckRandomErase(const v1::Stage& stage) {
  constexpr int64_t kCountMax = 1000;
  constexpr double kRatioMax = 1e6;
  const Erase& erase = stage.image().random_erase();
  HR_RETURN_IF_ERROR(CheckFraction("p", erase.probability()));
  HR_RETURN_IF_ERROR(CheckBounds("scale", erase.scale(), 0, 1));
  HR_RETURN_IF_ERROR(CheckBounds("ratio", erase.ratio(), 1 / kRatioMax, kRatioMax));
  HR_RETURN_IF_ERROR(CheckRange("count", erase.count_min(), 0, kCountMax));
  HR_RETURN_IF_ERROR(CheckRange("count", erase.count_max(), erase.count_min(), kCountMax));
  if (erase.fill() == Erase::VALUE && (erase.value().empty() || erase.value_size() > 4)) {
    return InvalidArgument("value needs one number, or one for each of up to 4 channels, not ",
                           erase.value_size());
  }
  for (const float value : erase.value()) {
    if (!std::isfinite(value)) return InvalidArgument("value must be finite, not ", value);
  }
  return {};
}

void AppendRandomErase(const v1::ImageStage& stage, FusedStages& stages) {
  stages.array_ops.push_back(std::make_unique<RandomEraseOp>(stage.random_erase()));
}

const bool kRandomEraseRegistered =
    RegisterImageStage(v1::ImageStage::kRandomErase,
                       {"random_erase", CheckRandomErase, AppendRandomErase, ImagePhase::kArray});

}  // namespace
}  // namespace headrace
