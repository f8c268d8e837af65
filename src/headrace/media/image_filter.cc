#include "headrace/media/image_filter.h"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <span>

namespace headrace {
namespace {

// The curves under the result pixels: triangles, or Keys' cubic with a = -1/2. Lengths are in units
// of 1 / (2 * to) pixels of `from`, which makes the centres of both kinds of pixel whole numbers.
class FilterCurves {
 public:
  explicit FilterCurves(const AxisResize& axis)
      : is_cubic_(axis.interpolation == Interpolation::kBicubic),
        sources_((axis.from + axis.phase + axis.reduction - 1) / axis.reduction),
        half_source_(int64_t{axis.to} * axis.reduction),
        half_result_(axis.from),
        origin_(int64_t{2} * axis.phase * axis.to),
        unit_(2 * std::max(half_source_, half_result_)),
        inverse_unit_((int64_t{1} << 48) / unit_) {}

  // The source pixels under the curve of result pixel `index`.
  Interval Support(int index) const {
    const int64_t radius = is_cubic_ ? 2 * unit_ : unit_;
    const int64_t centre = Centre(index) + half_source_;
    const int64_t begin = std::max<int64_t>(centre - radius, 0) / (2 * half_source_);
    const int64_t end = std::min((centre + radius - 1) / (2 * half_source_), sources_);
    return {static_cast<int>(begin), static_cast<int>(end - begin)};
  }

  int64_t Height(int index, int source) const {
    const int64_t distance = std::abs((2 * source + 1) * half_source_ - Centre(index));
    if (!is_cubic_) return unit_ - distance;
    constexpr int64_t kOne = 1 << 16;
    const int64_t t = distance * inverse_unit_ >> 32;
    const int64_t doubled = t < kOne ? (3 * t - 5 * kOne) * t * t + 2 * kOne * kOne * kOne
                                     : (kOne - t) * (t - 2 * kOne) * (t - 2 * kOne);
    return doubled >> 29;  // At most 2^20.
  }

 private:
  int64_t Centre(int index) const { return origin_ + (2 * index + 1) * half_result_; }

  bool is_cubic_;
  int64_t sources_;
  int64_t half_source_;
  int64_t half_result_;
  int64_t origin_;
  int64_t unit_;          // The larger kind of pixel.
  int64_t inverse_unit_;  // Times 2^48.
};

// Rounds the running sum instead of each weight, so the total is exact and flat areas stay flat.
void Quantise(std::span<const int64_t> running_sums, int shift, int16_t* weights) {
  const int64_t total = running_sums.back();
  int64_t handed_out = 0;
  for (const int64_t sum : running_sums.first(running_sums.size() - 1)) {
    const int64_t share = ((sum << shift) + total / 2) / total;
    *weights++ = static_cast<int16_t>(share - handed_out);
    handed_out = share;
  }
  *weights = static_cast<int16_t>((1 << shift) - handed_out);
}

Filter NearestFilter(const AxisResize& axis, Interval window) {
  Filter filter{.shift = 14, .taps = 2, .first = NearestPixels(axis.from, axis.to, window)};
  const int origin = filter.first.front();
  for (int& first : filter.first) first -= origin;
  filter.count.assign(window.length, 1);
  filter.weights.resize(2 * filter.count.size());
  for (size_t i = 0; i < filter.weights.size(); i += 2) filter.weights[i] = 1 << 14;
  return filter;
}

}  // namespace

void Filter::MirrorSource(int source_length) {
  for (int i = 0; i < size(); ++i) {
    first[i] = Interval{first[i], count[i]}.Mirrored(source_length).begin;
    int16_t* own = &weights[static_cast<size_t>(i) * taps];
    std::reverse(own, own + count[i]);
  }
}

void Filter::MirrorResult() {
  std::ranges::reverse(first);
  std::ranges::reverse(count);
  for (size_t i = 0, j = first.size() - 1; i < j; ++i, --j) {
    std::swap_ranges(&weights[i * taps], &weights[(i + 1) * taps], &weights[j * taps]);
  }
}

std::vector<int> NearestPixels(int from, int to, Interval window) {
  std::vector<int> pixels(window.length);
  const double step = static_cast<double>(from) / to;
  double centre = step / 2;
  for (int i = 0; i < window.end(); ++i) {
    if (i >= window.begin) pixels[i - window.begin] = std::min(static_cast<int>(centre), from - 1);
    centre += step;
  }
  return pixels;
}

Interval FilterSupport(const AxisResize& axis, Interval window) {
  if (axis.interpolation == Interpolation::kNearest) {
    const std::vector<int> pixels = NearestPixels(axis.from, axis.to, window);
    return {pixels.front(), pixels.back() + 1 - pixels.front()};
  }
  const FilterCurves curves(axis);
  const int begin = curves.Support(window.begin).begin;
  return {begin, curves.Support(window.end() - 1).end() - begin};
}

Filter MakeFilter(const AxisResize& axis, Interval window) {
  if (axis.interpolation == Interpolation::kNearest) return NearestFilter(axis, window);
  Filter filter;
  // Shrinking by 2^k makes the weights about 2^k times smaller, so k more bits fit in 16.
  const auto half_scale = static_cast<unsigned>(axis.from / axis.reduction / axis.to / 2);
  filter.shift = std::min(14 + static_cast<int>(std::bit_width(half_scale)), Filter::kShiftMax);

  const FilterCurves curves(axis);
  const int origin = curves.Support(window.begin).begin;
  filter.first.resize(window.length);
  filter.count.resize(window.length);
  for (int i = 0; i < window.length; ++i) {
    const Interval support = curves.Support(window.begin + i);
    filter.first[i] = support.begin - origin;
    filter.count[i] = support.length;
    filter.taps = std::max(filter.taps, support.length + support.length % 2);
  }
  filter.weights.resize(static_cast<size_t>(window.length) * filter.taps);
  std::vector<int64_t> running_sums(filter.taps);
  for (int i = 0; i < window.length; ++i) {
    int64_t sum = 0;
    for (int t = 0; t < filter.count[i]; ++t) {
      running_sums[t] = sum += curves.Height(window.begin + i, origin + filter.first[i] + t);
    }
    Quantise(std::span(running_sums).first(filter.count[i]), filter.shift,
             &filter.weights[static_cast<size_t>(i) * filter.taps]);
  }
  return filter;
}

}  // namespace headrace
