#include "headrace/pipeline/index_set.h"

#include <algorithm>

#include "headrace/pipeline/effect.h"

namespace headrace {

IndexSet::IndexSet(std::vector<Range> ranges) {
  std::ranges::sort(ranges, {}, &Range::begin);
  for (const Range& range : ranges) Append(range);
}

StatusOr<IndexSet> IndexSet::Decode(const Numbers& encoded, uint64_t length) {
  std::span<const uint64_t> numbers(encoded.data(), encoded.size());
  IndexSet set;
  uint64_t room = std::min(length, kLengthMax);
  for (; numbers.size() >= 2; numbers = numbers.subspan(2)) {
    if (numbers[0] > room || numbers[1] > room - numbers[0]) break;
    room -= numbers[0] + numbers[1];
    set.Append({set.end() + numbers[0], set.end() + numbers[0] + numbers[1]});
  }
  if (numbers.empty()) return set;
  return InvalidArgument("more samples are taken than there are");
}

IndexSet::Numbers IndexSet::Encode() const {
  Numbers numbers;
  uint64_t end = 0;
  for (const Range& range : ranges_) {
    numbers.Add(range.begin - end);
    numbers.Add(range.end - range.begin);
    end = range.end;
  }
  return numbers;
}

void IndexSet::Append(Range range) {
  if (range.begin >= range.end) return;
  if (!ranges_.empty() && range.begin == end()) {
    ranges_.back().end = range.end;
  } else {
    ranges_.push_back(range);
    missing_before_.push_back(range.begin - size_);
  }
  size_ += range.end - range.begin;
}

uint64_t IndexSet::NthMissing(uint64_t n) const {
  const size_t before = std::ranges::upper_bound(missing_before_, n) - missing_before_.begin();
  return before == 0 ? n : ranges_[before - 1].end + (n - missing_before_[before - 1]);
}

IndexSet IndexSet::WithMissing(const IndexSet& more) const {
  std::vector<Range> all = ranges_;
  for (Range numbers : more.ranges_) {
    while (numbers.begin < numbers.end) {
      const auto next = std::ranges::upper_bound(missing_before_, numbers.begin);
      const uint64_t end =
          next == missing_before_.end() ? numbers.end : std::min(numbers.end, *next);
      const uint64_t first = NthMissing(numbers.begin);
      all.push_back({first, first + (end - numbers.begin)});
      numbers.begin = end;
    }
  }
  return IndexSet(std::move(all));
}

IndexSet IndexSet::Slice(uint64_t first, uint64_t length) const {
  IndexSet slice;
  auto range = std::ranges::upper_bound(ranges_, first, {}, &Range::end);
  for (; range != ranges_.end(); ++range) {
    const uint64_t begin = std::max(range->begin, first) - first;
    if (begin >= length) break;
    slice.Append({begin, std::min(range->end - first, length)});
  }
  return slice;
}

}  // namespace headrace
