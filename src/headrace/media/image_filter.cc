#include "headrace/media/image_filter.h"

#include <algorithm>
#include <bit>
#include <cstdlib>

namespace headrace {
namespace {

// The triangle under one result pixel. Lengths are in units of 1 / (2 * to) source pixels, which
// makes the centres of both kinds of pixel whole numbers.
class Triangle {
 public:
  Triangle(int64_t from, int64_t to, int64_t index)
      : from_(from), to_(to), centre_((2 * index + 1) * from), radius_(2 * std::max(from, to)) {}

  // The source pixels whose height is above zero.
  Interval Support() const {
    const int64_t begin = std::max<int64_t>(centre_ - radius_ + to_, 0) / (2 * to_);
    const int64_t end = std::min((centre_ + radius_ + to_ - 1) / (2 * to_), from_);
    return {static_cast<int>(begin), static_cast<int>(end - begin)};
  }

  int64_t Height(int64_t source) const {
    return radius_ - std::abs((2 * source + 1) * to_ - centre_);
  }

 private:
  int64_t from_;
  int64_t to_;
  int64_t centre_;
  int64_t radius_;
};

// Rounds the running sum instead of each weight, so the total is exact and flat areas stay flat.
void Quantise(const Triangle& triangle, Interval support, int shift, int16_t* weights) {
  int64_t total = 0;
  for (int j = support.begin; j < support.end(); ++j) total += triangle.Height(j);
  int64_t sum = 0;
  int64_t handed_out = 0;
  for (int j = support.begin; j < support.end(); ++j) {
    sum += triangle.Height(j);
    const int64_t share = ((sum << shift) + total / 2) / total;
    *weights++ = static_cast<int16_t>(share - handed_out);
    handed_out = share;
  }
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

Interval FilterSupport(int from, int to, Interval window) {
  const int begin = Triangle(from, to, window.begin).Support().begin;
  return {begin, Triangle(from, to, window.end() - 1).Support().end() - begin};
}

Filter MakeFilter(int from, int to, Interval window) {
  Filter filter;
  // Shrinking by 2^k makes the weights about 2^k times smaller, so k more bits fit in 16.
  const int halvings = static_cast<int>(std::bit_width(static_cast<unsigned>(from / to / 2)));
  filter.shift = std::min(14 + halvings, Filter::kShiftMax);

  const int origin = FilterSupport(from, to, window).begin;
  filter.first.resize(window.length);
  filter.count.resize(window.length);
  for (int i = 0; i < window.length; ++i) {
    const Interval support = Triangle(from, to, window.begin + i).Support();
    filter.first[i] = support.begin - origin;
    filter.count[i] = support.length;
    filter.taps = std::max(filter.taps, support.length + support.length % 2);
  }
  filter.weights.resize(static_cast<size_t>(window.length) * filter.taps);
  for (int i = 0; i < window.length; ++i) {
    Quantise(Triangle(from, to, window.begin + i), {origin + filter.first[i], filter.count[i]},
             filter.shift, &filter.weights[static_cast<size_t>(i) * filter.taps]);
  }
  return filter;
}

}  // namespace headrace
