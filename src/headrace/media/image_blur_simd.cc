// Each source row is blurred along its length, into a ring of rows with 16-bit values. Each result
// row is then a blend of the ring's rows.
#include "headrace/media/image_blur.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "headrace/base/buffer.h"
#include "headrace/media/simd_targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "headrace/media/image_blur_simd.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace headrace::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

constexpr hn::ScalableTag<uint16_t> kU16;
constexpr hn::ScalableTag<int16_t> kI16;
constexpr hn::Rebind<uint8_t, hn::ScalableTag<uint16_t>> kU8;
constexpr size_t kLanes = hn::MaxLanes(kU16);
using U16 = decltype(hn::Zero(kU16));

// Rows are worked on in whole blocks, of which the last may pass the row's end.
constexpr size_t kBlockVectors = 4;
constexpr size_t kBlockLength = kBlockVectors * kLanes;
static_assert(kBlockLength <= Scratch::kSlackBytes);

// Bits after the point in a level: as many as leave room for the sum of two.
constexpr int kFractionBits = 7;
// The lower halves of the products are summed too, without so many bits.
constexpr int kDroppedBits = 10;
static_assert(kBlurRadiusMax < 1 << kDroppedBits);

// The two rows, or the two shifts of one row, that are equally far from the kernel's centre.
struct Tap {
  const uint16_t* before;
  const uint16_t* after;
  uint16_t weight;  // Of each, in 65536ths.
};

// The taps by their distance, without the outer ones of weight zero. The first is the centre twice.
std::vector<Tap> GaussianTaps(double sigma, int radius) {
  std::vector<double> beyond(radius + 2);  // The weight from each distance outwards.
  for (int i = radius; i >= 0; --i) {
    beyond[i] = beyond[i + 1] + (i == 0 ? 0.5 : std::exp(-0.5 * (i / sigma) * (i / sigma)));
  }
  // The sums are rounded, and not the weights, so that those add up exactly.
  const auto rounded = [&](int i) { return std::lround(beyond[i] / beyond[0] * 32768); };
  std::vector<Tap> taps;
  for (int i = 0; rounded(i) > 0; ++i) {
    taps.push_back({.weight = static_cast<uint16_t>(rounded(i) - rounded(i + 1))});
  }
  return taps;
}

int Reflect(int index, int size) {
  if (index >= 0 && index < size) return index;
  if (size == 1) return 0;
  const int place = std::abs(index) % (2 * (size - 1));
  return std::min(place, 2 * (size - 1) - place);
}

HWY_INLINE void StoreBlurred(U16 levels, uint16_t* to) { hn::StoreU(levels, kU16, to); }
HWY_INLINE void StoreBlurred(U16 levels, uint8_t* to) {
  const U16 half = hn::Set(kU16, 1 << (kFractionBits - 1));
  const U16 whole = hn::ShiftRight<kFractionBits>(hn::Add(levels, half));
  hn::StoreU(hn::DemoteTo(kU8, hn::BitCast(kI16, whole)), kU8, to);
}

template <typename Level>
void SumTaps(std::span<const Tap> taps, size_t length, Level* result) {
  for (size_t x = 0; x < length; x += kBlockLength) {
    U16 upper[kBlockVectors];
    U16 lower[kBlockVectors];
    HWY_UNROLL(4)
    for (size_t i = 0; i < kBlockVectors; ++i) {
      upper[i] = hn::Zero(kU16);
      lower[i] = hn::Set(kU16, 1 << (15 - kDroppedBits));
    }
    for (const Tap& tap : taps) {
      const U16 weight = hn::Set(kU16, tap.weight);
      HWY_UNROLL(4)
      for (size_t i = 0; i < kBlockVectors; ++i) {
        const U16 both = hn::Add(hn::LoadU(kU16, tap.before + x + i * kLanes),
                                 hn::LoadU(kU16, tap.after + x + i * kLanes));
        upper[i] = hn::Add(upper[i], hn::MulHigh(both, weight));
        lower[i] = hn::Add(lower[i], hn::ShiftRight<kDroppedBits>(hn::Mul(both, weight)));
      }
    }
    HWY_UNROLL(4)
    for (size_t i = 0; i < kBlockVectors; ++i) {
      StoreBlurred(hn::Add(upper[i], hn::ShiftRight<16 - kDroppedBits>(lower[i])),
                   result + x + i * kLanes);
    }
  }
}

// Blurs rows along their length.
class RowBlur {
 public:
  RowBlur(const ImageSize& size, std::vector<Tap> taps) : size_(size), taps_(std::move(taps)) {
    const size_t margin = (taps_.size() - 1) * size.channels;
    padded_.resize(RowBytes(size) + 2 * margin + kBlockLength);
    row_ = padded_.data() + margin;
    for (size_t i = 0; i < taps_.size(); ++i) {
      taps_[i].before = row_ - i * size.channels;
      taps_[i].after = row_ + i * size.channels;
    }
    for (int i = 1; i < std::ssize(taps_); ++i) {
      for (const int x : {-i, size.width - 1 + i}) {
        for (int c = 0; c < size.channels; ++c) {
          margins_.push_back({x * size.channels + c, Reflect(x, size.width) * size.channels + c});
        }
      }
    }
  }

  void Apply(const uint8_t* source, uint16_t* result) {
    const size_t length = RowBytes(size_);
    uint16_t* row = row_;
    for (size_t x = 0; x < length; x += kLanes) {
      const U16 levels = hn::PromoteTo(kU16, hn::LoadU(kU8, source + x));
      hn::StoreU(hn::ShiftLeft<kFractionBits>(levels), kU16, row + x);
    }
    for (const auto [to, from] : margins_) row[to] = source[from] << kFractionBits;
    SumTaps(taps_, length, result);
  }

 private:
  struct Reflection {
    int to;
    int from;
  };

  ImageSize size_;
  std::vector<Tap> taps_;
  std::vector<uint16_t> padded_;
  uint16_t* row_ = nullptr;  // In `padded_`, after its left margin.
  std::vector<Reflection> margins_;
};

// Slack must follow both images.
void BlurImage(const ImageView& source, double sigma, int radius_x, int radius_y, uint8_t* result) {
  const int height = source.size.height;
  const size_t length = RowBytes(source.size);
  RowBlur row_blur(source.size, GaussianTaps(sigma, radius_x));
  std::vector<Tap> taps = GaussianTaps(sigma, radius_y);
  const int reach = static_cast<int>(taps.size()) - 1;

  const size_t stride = hwy::RoundUpTo(length, kBlockLength);
  const int ring_rows = std::min(2 * reach + 1, height);
  const Buffer room = Buffer::Allocate(ring_rows * stride * sizeof(uint16_t));
  auto* ring = reinterpret_cast<uint16_t*>(room.data());
  const auto ring_row = [&](int y) { return &ring[Reflect(y, height) % ring_rows * stride]; };

  for (int y = 0, next = 0; y < height; ++y) {
    for (; next <= std::min(y + reach, height - 1); ++next) {
      row_blur.Apply(source.Row(next), ring_row(next));
    }
    for (int i = 0; i <= reach; ++i) {
      taps[i].before = ring_row(y - i);
      taps[i].after = ring_row(y + i);
    }
    SumTaps(taps, length, result + y * length);
  }
}

}  // namespace
}  // namespace headrace::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace headrace {

HWY_EXPORT(BlurImage);

void GaussianBlur(MutableImage& image, double sigma, int radius_x, int radius_y) {
  image.Replace(image.size(), [&](const ImageView& source, uint8_t* result) {
    HWY_DYNAMIC_DISPATCH(BlurImage)(source, sigma, radius_x, radius_y, result);
  });
}

}  // namespace headrace
#endif
