// The loops pass the end of the pixels by less than 48 bytes, into the slack of their Scratch.
#include "headrace/media/image_tone.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <span>

#include "headrace/media/image_colour.h"
#include "headrace/media/image_warp.h"
#include "headrace/media/simd_targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "headrace/media/image_tone_simd.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace headrace::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

constexpr hn::ScalableTag<uint8_t> kBytes;
constexpr size_t kByteLanes = hn::MaxLanes(kBytes);

void KeepBits(std::span<uint8_t> levels, uint8_t mask) {
  for (size_t i = 0; i < levels.size(); i += kByteLanes) {
    uint8_t* next = &levels[i];
    hn::StoreU(hn::And(hn::LoadU(kBytes, next), hn::Set(kBytes, mask)), kBytes, next);
  }
}

void AddToDark(std::span<uint8_t> levels, uint8_t amount) {
  for (size_t i = 0; i < levels.size(); i += kByteLanes) {
    const auto old = hn::LoadU(kBytes, &levels[i]);
    const auto light = hn::TestBit(old, hn::Set(kBytes, 128));
    hn::StoreU(hn::Add(old, hn::IfThenZeroElse(light, hn::Set(kBytes, amount))), kBytes,
               &levels[i]);
  }
}

// Lowers least[i % 3] and raises most[i % 3] to take in levels[i].
void FindExtremes(std::span<const uint8_t> levels, uint8_t* least, uint8_t* most) {
  constexpr size_t kPeriod = 3 * kByteLanes;
  const size_t whole = levels.size() / kPeriod * kPeriod;
  const auto note = [&](size_t i, uint8_t low, uint8_t high) {
    least[i % 3] = std::min(least[i % 3], low);
    most[i % 3] = std::max(most[i % 3], high);
  };
  for (size_t phase = 0; phase < kPeriod; phase += kByteLanes) {
    auto low = hn::Set(kBytes, 255);
    auto high = hn::Zero(kBytes);
    for (size_t i = phase; i < whole; i += kPeriod) {
      low = hn::Min(low, hn::LoadU(kBytes, &levels[i]));
      high = hn::Max(high, hn::LoadU(kBytes, &levels[i]));
    }
    uint8_t lanes[2][kByteLanes];
    hn::StoreU(low, kBytes, lanes[0]);
    hn::StoreU(high, kBytes, lanes[1]);
    for (size_t i = 0; i < kByteLanes; ++i) note(phase + i, lanes[0][i], lanes[1][i]);
  }
  for (size_t i = whole; i < levels.size(); ++i) note(i, levels[i], levels[i]);
}

template <typename Tag>
HWY_INLINE auto LoadLevels(Tag tag, const uint8_t* levels) {
  return hn::PromoteTo(tag, hn::LoadU(hn::Rebind<uint8_t, Tag>(), levels));
}

template <typename Tag, typename Vector>
HWY_INLINE void StoreLevels(Tag, Vector values, uint8_t* levels) {
  const hn::Rebind<uint8_t, Tag> narrow;
  hn::StoreU(hn::DemoteTo(narrow, values), narrow, levels);
}

// Maps least[i % 3] to 0 and most[i % 3] to 255 in levels[i], rounding down.
void Stretch(std::span<uint8_t> levels, const uint8_t* least, const uint8_t* most) {
  constexpr hn::ScalableTag<uint16_t> kShorts;
  constexpr size_t kLanes = hn::MaxLanes(kShorts);
  uint16_t offset[3 * kLanes];
  uint16_t whole[3 * kLanes];
  uint16_t fraction[3 * kLanes];  // Of 2^16. Rounded up, it is exact for every level.
  for (size_t i = 0; i < 3 * kLanes; ++i) {
    const bool flat = most[i % 3] == least[i % 3];
    const int range = flat ? 255 : most[i % 3] - least[i % 3];
    offset[i] = flat ? 0 : least[i % 3];
    whole[i] = 255 / range;
    fraction[i] = (((255 % range) << 16) + range - 1) / range;
  }
  for (size_t first = 0; first < levels.size(); first += 3 * kLanes) {
    HWY_UNROLL(3)
    for (size_t i = 0; i < 3 * kLanes; i += kLanes) {
      uint8_t* next = levels.data() + first + i;
      const auto above = hn::Sub(LoadLevels(kShorts, next), hn::LoadU(kShorts, offset + i));
      const auto stretched = hn::Add(hn::Mul(above, hn::LoadU(kShorts, whole + i)),
                                     hn::MulHigh(above, hn::LoadU(kShorts, fraction + i)));
      const hn::RebindToSigned<decltype(kShorts)> signed_shorts;
      StoreLevels(signed_shorts, hn::BitCast(signed_shorts, stretched), next);
    }
  }
}

// The mean weighs the pixel by 5 and its 8 neighbours by 1. The factor is whole + fraction / 2^16.
void Sharpen(const ImageView source, int16_t whole, int16_t fraction, uint8_t* result) {
  constexpr hn::ScalableTag<int16_t> kShorts;
  constexpr int16_t kThirteenth = 5042;  // Of 2^16. It is exact for every sum that occurs.
  const size_t pixel = source.size.channels;
  const size_t row_bytes = RowBytes(source.size);
  result = std::copy_n(source.Row(0), row_bytes, result);
  for (int y = 1; y < source.size.height - 1; ++y, result += row_bytes) {
    const uint8_t* row = source.Row(y);
    for (size_t i = pixel; i < row_bytes - pixel; i += hn::Lanes(kShorts)) {
      const auto old = LoadLevels(kShorts, row + i);
      auto sum = hn::Add(hn::ShiftLeft<2>(old), hn::Set(kShorts, 6));
      HWY_UNROLL(3)
      for (const uint8_t* middle : {row + i - row_bytes, row + i, row + i + row_bytes}) {
        sum = hn::Add(
            hn::Add(sum, LoadLevels(kShorts, middle)),
            hn::Add(LoadLevels(kShorts, middle - pixel), LoadLevels(kShorts, middle + pixel)));
      }
      const auto mean = hn::MulHigh(sum, hn::Set(kShorts, kThirteenth));
      const auto detail = hn::Sub(old, mean);
      const auto scaled = hn::Add(hn::Mul(detail, hn::Set(kShorts, whole)),
                                  hn::MulHigh(detail, hn::Set(kShorts, fraction)));
      StoreLevels(kShorts, hn::Add(mean, scaled), result + i);
    }
    for (size_t c = 0; c < pixel; ++c) {
      result[c] = row[c];
      result[row_bytes - pixel + c] = row[row_bytes - pixel + c];
    }
  }
  std::copy_n(source.Row(source.size.height - 1), row_bytes, result);
}

// Averages each level with the `reach` ones on either side of it, which are `spacing` bytes apart.
// Each has `weight` of 2^24, and the next on either side share the rest.
void BlurOneWay(const ImageView source, ptrdiff_t spacing, int reach, int32_t weight,
                uint8_t* result) {
  constexpr hn::ScalableTag<int32_t> kSums;
  constexpr hn::RebindToUnsigned<decltype(kSums)> kProducts;
  const auto inner_weight = hn::Set(kProducts, weight);
  const auto outer_weight = hn::Set(kProducts, ((1 << 24) - (2 * reach + 1) * weight) / 2);
  const size_t row_bytes = RowBytes(source.size);
  const ptrdiff_t outermost = (reach + 1) * spacing;
  for (int y = 0; y < source.size.height; ++y, result += row_bytes) {
    for (size_t i = 0; i < row_bytes; i += hn::Lanes(kSums)) {
      const uint8_t* middle = source.Row(y) + i;
      auto inner = hn::Zero(kProducts);
      for (int tap = -reach; tap <= reach; ++tap) {
        inner = hn::Add(inner, LoadLevels(kProducts, middle + tap * spacing));
      }
      const auto outer = hn::Add(LoadLevels(kProducts, middle - outermost),
                                 LoadLevels(kProducts, middle + outermost));
      const auto sum = hn::Add(hn::Mul(inner, inner_weight), hn::Mul(outer, outer_weight));
      const auto mean = hn::ShiftRight<24>(hn::Add(sum, hn::Set(kProducts, 1 << 23)));
      StoreLevels(kSums, hn::BitCast(kSums, mean), result + i);
    }
  }
}

}  // namespace
}  // namespace headrace::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace headrace {

HWY_EXPORT(KeepBits);
HWY_EXPORT(AddToDark);
HWY_EXPORT(FindExtremes);
HWY_EXPORT(Stretch);
HWY_EXPORT(Sharpen);
HWY_EXPORT(BlurOneWay);

namespace {

using Histogram = std::array<uint64_t, 256>;

std::array<Histogram, 3> CountLevels(std::span<const uint8_t> levels, int channels) {
  // Neighbours tend to be equal. With counts of their own they need not wait for each other.
  constexpr size_t kCopies = 6;
  std::array<Histogram, kCopies> counts{};
  size_t i = 0;
  for (; i + kCopies <= levels.size(); i += kCopies) {
    HWY_UNROLL(6)
    for (size_t copy = 0; copy < kCopies; ++copy) ++counts[copy][levels[i + copy]];
  }
  for (; i < levels.size(); ++i) ++counts[i % kCopies][levels[i]];
  std::array<Histogram, 3> histograms{};
  for (size_t copy = 0; copy < kCopies; ++copy) {
    Histogram& total = histograms[copy % channels];
    std::ranges::transform(total, counts[copy], total.begin(), std::plus());
  }
  return histograms;
}

LevelTable EqualizingTable(const Histogram& counts, uint64_t pixels) {
  const uint64_t lightest = *std::find_if(counts.rbegin(), counts.rend(), std::identity());
  const uint64_t step = (pixels - lightest) / 255;
  LevelTable table;
  uint64_t darker = step / 2;
  for (size_t level = 0; level < table.size(); darker += counts[level++]) {
    table[level] = step == 0 ? level : std::min<uint64_t>(darker / step, 255);
  }
  return table;
}

}  // namespace

void Posterize(MutableImage& image, int bits) {
  HWY_DYNAMIC_DISPATCH(KeepBits)(image.pixels(), static_cast<uint8_t>(0xff00 >> bits));
}

void SolarizeAdd(MutableImage& image, int amount) {
  HWY_DYNAMIC_DISPATCH(AddToDark)(image.pixels(), static_cast<uint8_t>(amount));
}

void AutoContrast(MutableImage& image) {
  std::array<uint8_t, 3> least = {255, 255, 255};
  std::array<uint8_t, 3> most = {};
  HWY_DYNAMIC_DISPATCH(FindExtremes)(image.pixels(), least.data(), most.data());
  if (image.size().channels == 1) {
    least.fill(std::ranges::min(least));
    most.fill(std::ranges::max(most));
  }
  HWY_DYNAMIC_DISPATCH(Stretch)(image.pixels(), least.data(), most.data());
}

void Equalize(MutableImage& image) {
  const int channels = image.size().channels;
  const auto histograms = CountLevels(image.pixels(), channels);
  std::array<LevelTable, 3> tables;
  for (int c = 0; c < channels; ++c) {
    tables[c] = EqualizingTable(histograms[c], image.pixels().size() / channels);
  }
  MapLevels(image, std::span(tables).first(channels));
}

void AdjustSharpness(MutableImage& image, double factor) {
  if (factor == 1 || std::min(image.size().height, image.size().width) < 3) return;
  const int64_t fixed = std::llround(factor * 0x1p16);
  const auto fraction = static_cast<int16_t>(fixed);
  const auto whole = static_cast<int16_t>((fixed - fraction) >> 16);
  image.Replace(image.size(), [&](const ImageView& source, uint8_t* result) {
    HWY_DYNAMIC_DISPATCH(Sharpen)(source, whole, fraction, result);
  });
}

void BlurByBoxes(MutableImage& image, double sigma) {
  // The box has a third of the variance. Part of a pixel at each end makes that exact.
  constexpr int kBoxes = 3;
  const double variance = sigma * sigma / kBoxes;
  const int reach = static_cast<int>((std::sqrt(12 * variance + 1) - 1) / 2);
  const double part = (2 * reach + 1) * (3 * variance - reach * (reach + 1)) /
                      (6 * ((reach + 1) * (reach + 1) - variance));
  const auto weight = static_cast<int32_t>(0x1p24 / (2 * (reach + part) + 1));
  const ImageSize size = image.size();
  const Box inner{{reach + 1, size.height}, {reach + 1, size.width}};
  for (int pass = 0; pass < 2 * kBoxes; ++pass) {
    ExtendEdges(image, reach + 1);
    image.Replace(size, [&](const ImageView& source, uint8_t* result) {
      const ptrdiff_t spacing = pass < kBoxes ? size.channels : source.stride_bytes;
      HWY_DYNAMIC_DISPATCH(BlurOneWay)(source.Crop(inner), spacing, reach, weight, result);
    });
  }
}

}  // namespace headrace
#endif
