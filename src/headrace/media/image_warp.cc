#include "headrace/media/image_warp.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numbers>
#include <vector>

#include "headrace/media/image_warp_run.h"

namespace headrace {
namespace {

// One coordinate of the points that a warp reads, in the fixed point of WarpRun.
struct WarpAxis {
  int64_t origin = 0;  // For the top left pixel.
  int64_t per_column = 0;
  int64_t per_row = 0;

  friend bool operator==(const WarpAxis&, const WarpAxis&) = default;
};

// Rounds to `bits` after the point. Sums over kInputSideMax pixels then fit 64 bits.
WarpAxis RoundWarpAxis(double per_column, double per_row, double offset, int bits) {
  const double origin = offset + per_column / 2 + per_row / 2;
  const bool fits =
      std::abs(per_column) < 0x1p16 && std::abs(per_row) < 0x1p16 && std::abs(origin) < 0x1p37;
  if (!fits) return {.origin = -WarpRun::kOne};  // The picture is out of sight, or too thin to see.
  const auto round = [&](double value) {
    return static_cast<int64_t>(std::floor(std::ldexp(value, bits) + 0.5)) *
           (WarpRun::kOne >> bits);
  };
  return {round(origin), round(per_column), round(per_row)};
}

Affine AffineOfAxes(const WarpAxis& x, const WarpAxis& y) {
  const auto real = [](int64_t value) { return static_cast<double>(value) / WarpRun::kOne; };
  const auto offset = [&](const WarpAxis& axis) {
    return real(axis.origin) - real(axis.per_column + axis.per_row) / 2;
  };
  return {real(x.per_column), real(x.per_row), offset(x),
          real(y.per_column), real(y.per_row), offset(y)};
}

bool HitsPixelCenters(const WarpAxis& axis) {
  return ((axis.origin - WarpRun::kOne / 2) | axis.per_column | axis.per_row) % WarpRun::kOne == 0;
}

// The i among `columns` for which first + i * step lies within `side` pixels.
Interval ColumnsInside(Interval columns, int64_t first, int64_t step, int side) {
  const int64_t limit = side * WarpRun::kOne;
  if (step == 0) return first >= 0 && first < limit ? columns : Interval{};
  if (step < 0) first = limit - 1 - first;
  const auto first_to_reach = [&](int64_t bound) {
    const int64_t column = bound <= first ? 0 : (bound - first - 1) / std::abs(step) + 1;
    return static_cast<int>(std::clamp<int64_t>(column, columns.begin, columns.end()));
  };
  const int begin = first_to_reach(0);
  return {begin, first_to_reach(limit) - begin};
}

// Moves four bytes for each pixel, of which the next pixel overwrites those that are too many.
template <int kChannels>
void PickWarpPixels(const ImageView source, WarpRun run, uint8_t* result) {
#pragma GCC unroll 4
  for (int i = 0; i < run.length; ++i, run.x += run.step_x, run.y += run.step_y) {
    const uint8_t* row = source.data + (run.y >> WarpRun::kFractionBits) * source.stride_bytes;
    std::memcpy(result, row + (run.x >> WarpRun::kFractionBits) * kChannels, 4);
    result += kChannels;
  }
}

void PickWarpRun(const ImageView& source, const WarpRun& run, uint8_t* result) {
  const int channels = source.size.channels;
  if (run.step_x == WarpRun::kOne && run.step_y == 0) {
    const uint8_t* row = source.Row(static_cast<int>(run.y >> WarpRun::kFractionBits));
    std::copy_n(row + (run.x >> WarpRun::kFractionBits) * channels, run.length * channels, result);
    return;
  }
  constexpr std::array kLoops = {PickWarpPixels<1>, PickWarpPixels<2>, PickWarpPixels<3>,
                                 PickWarpPixels<4>};
  kLoops[channels - 1](source, run, result);
}

}  // namespace

void WarpImage(MutableImage& image, const Affine& warp, Interpolation interpolation,
               const FillColour& fill) {
  const ImageSize size = image.size();
  // Where Pillow rounds to 16 bits, doing the same picks the same pixels.
  const bool coarse = interpolation == Interpolation::kNearest && (warp.xy != 0 || warp.yx != 0) &&
                      std::max(size.height, size.width) < 1 << 15;
  const int bits = coarse ? 16 : WarpRun::kFractionBits;
  const WarpAxis x = RoundWarpAxis(warp.xx, warp.xy, warp.x0, bits);
  const WarpAxis y = RoundWarpAxis(warp.yx, warp.yy, warp.y0, bits);
  if (x == RoundWarpAxis(1, 0, 0, bits) && y == RoundWarpAxis(0, 1, 0, bits)) return;
  image.AddStep(
      {.kind = ImageStep::Kind::kWarp, .from = size, .to = size, .warp = AffineOfAxes(x, y)});

  const bool picks =
      interpolation == Interpolation::kNearest || (HitsPixelCenters(x) && HitsPixelCenters(y));
  if (!picks) ExtendEdges(image, WarpRun::kMargin);
  std::vector<uint8_t> filled(RowBytes(size));
  for (size_t i = 0; i < filled.size(); i += size.channels) {
    for (int c = 0; c < size.channels; ++c) filled[i + c] = fill[c];
  }
  image.Replace(size, [&](const ImageView& source, uint8_t* result) {
    for (int row = 0; row < size.height; ++row, result += filled.size()) {
      const int64_t first_x = x.origin + row * x.per_row;
      const int64_t first_y = y.origin + row * y.per_row;
      Interval inside = ColumnsInside({0, size.width}, first_x, x.per_column, size.width);
      inside = ColumnsInside(inside, first_y, y.per_column, size.height);
      uint8_t* begin = std::copy_n(filled.data(), inside.begin * size.channels, result);
      if (inside.length > 0) {
        const WarpRun run{first_x + inside.begin * x.per_column,
                          first_y + inside.begin * y.per_column, x.per_column, y.per_column,
                          inside.length};
        picks ? PickWarpRun(source, run, begin) : InterpolateRun(source, run, interpolation, begin);
      }
      std::copy_n(filled.data(), (size.width - inside.end()) * size.channels,
                  begin + inside.length * size.channels);
    }
  });
}

Affine WarpFor(const Motion& motion) {
  constexpr double kRadian = std::numbers::pi / 180;
  const double cosine = std::cos(motion.angle * kRadian) / motion.scale;
  const double sine = std::sin(motion.angle * kRadian) / motion.scale;
  // The turn and the scale are undone first, then the vertical shear, then the horizontal one.
  Affine warp{.xx = cosine, .xy = sine, .yx = -sine, .yy = cosine};
  const double slope_y = std::tan(motion.shear_y * kRadian);
  warp.yx += slope_y * warp.xx;
  warp.yy += slope_y * warp.xy;
  const double slope_x = std::tan(motion.shear_x * kRadian);
  warp.xx += slope_x * warp.yx;
  warp.xy += slope_x * warp.yy;
  const double moved_x = motion.center_x + motion.shift_x;
  const double moved_y = motion.center_y + motion.shift_y;
  warp.x0 = motion.center_x - warp.xx * moved_x - warp.xy * moved_y;
  warp.y0 = motion.center_y - warp.yx * moved_x - warp.yy * moved_y;
  return warp;
}

void ExtendEdges(MutableImage& image, int margin) {
  const ImageSize size = image.size();
  const ImageSize extended{size.height + 2 * margin, size.width + 2 * margin, size.channels};
  image.Replace(extended, [&](const ImageView& source, uint8_t* result) {
    const auto repeat = [&](const uint8_t* pixel) {  // Its excess bytes are overwritten.
      for (int i = 0; i < margin; ++i, result += size.channels) std::memcpy(result, pixel, 4);
    };
    for (int y = -margin; y < size.height + margin; ++y) {
      const uint8_t* row = source.Row(std::clamp(y, 0, size.height - 1));
      repeat(row);
      result = std::copy_n(row, RowBytes(size), result);
      repeat(row + RowBytes(size) - size.channels);
    }
  });
}

}  // namespace headrace
