// Fills one bin after another, each starting with the largest item left. Two ways to go on are
// tried, and the one with fewer bins wins:
//
// - Take the largest item that fits, again and again. That is best if many items are large.
// - Take typical items while there is much room, and then the one or two that fit best. That is
//   best if the sizes are similar, or the number of items in a bin is limited.
#include "headrace/stages/bin_packing.h"

#include <algorithm>
#include <numeric>

#include "headrace/base/random.h"

namespace headrace {
namespace {

// The items that have no bin yet.
class ItemsBySize {
 public:
  explicit ItemsBySize(std::span<const int64_t> sizes)
      : items_(sizes.size()), count_(std::ssize(sizes)) {
    std::iota(items_.begin(), items_.end(), 0);
    std::ranges::stable_sort(items_, {}, [&](uint32_t item) { return sizes[item]; });
    for (uint32_t i = 0; i < items_.size(); ++i) {
      const int64_t size = sizes[items_[i]];
      if (runs_.empty() || runs_.back().size != size) runs_.push_back({size, i, 0});
      ++runs_.back().count;
      total_ += size;
    }
  }

  int64_t count() const { return count_; }
  int64_t total() const { return total_; }
  int64_t smallest() const { return runs_.front().size; }
  int64_t largest() const { return runs_.back().size; }

  // Takes the largest item of at most `limit`, of which there is one. Returns its size.
  int64_t Take(int64_t limit, Bin& bin) {
    const auto run = runs_.begin() + CountUpTo(limit) - 1;
    const int64_t size = run->size;
    bin.push_back(items_[run->next++]);
    if (--run->count == 0) runs_.erase(run);
    --count_;
    total_ -= size;
    return size;
  }

  // The size of the item, or the sizes of the two, that leave least of `room`. Of equally good
  // pairs it is the most even, which spares small items for the gaps that only they can fill.
  std::pair<int64_t, int64_t> BestFit(int64_t room) const {
    std::pair<int64_t, int64_t> best = {runs_[CountUpTo(room) - 1].size, 0};
    ptrdiff_t low = CountUpTo(room / 2) - 1;
    ptrdiff_t high = low;
    for (; low >= 0 && best.first + best.second < room; --low) {
      const int64_t small = runs_[low].size;
      while (high + 1 < std::ssize(runs_) && small + runs_[high + 1].size <= room) ++high;
      if (high == low && runs_[low].count < 2) continue;
      if (runs_[high].size + small > best.first + best.second) best = {runs_[high].size, small};
      if (high + 1 == std::ssize(runs_)) break;
    }
    return best;
  }

 private:
  // The items of one size.
  struct Run {
    int64_t size;
    uint32_t next;  // In `items_`.
    uint32_t count;
  };

  ptrdiff_t CountUpTo(int64_t size) const {
    return std::ranges::upper_bound(runs_, size, {}, &Run::size) - runs_.begin();
  }

  std::vector<uint32_t> items_;
  std::vector<Run> runs_;  // By size. None is empty.
  int64_t count_;
  int64_t total_ = 0;
};

struct BinFiller {
  // Takes one or two more items for a bin that has `room`, in which one fits. Returns their size.
  int64_t TakeForPairs(ItemsBySize& left, int64_t room, Bin& bin) {
    const int64_t places = items_max - std::ssize(bin);
    const int64_t mean = left.total() / left.count();
    if (places == 1) return left.Take(room, bin);
    // Where the bins would run out of places, the smallest items must share them with the largest.
    const bool lacks_places = 4 * mean * items_max < 5 * capacity;
    if (places > 2 && lacks_places && room - left.smallest() >= mean) {
      return left.Take(left.smallest(), bin);
    }
    if (places == 2 || room <= 3 * mean) {
      const auto [first, second] = left.BestFit(room);
      const bool has_room_for_three = room > 2 * mean && room >= 3 * left.smallest();
      if (places == 2 || first + second == room || !has_room_for_three) {
        left.Take(first, bin);
        if (second > 0) left.Take(second, bin);
        return first + second;
      }
    }
    const int64_t typical = std::min(sizes[random.Below(sizes.size())], room - 3 * mean / 2);
    return left.Take(std::max(typical, left.smallest()), bin);
  }

  std::vector<Bin> Fill(ItemsBySize left, bool seeks_pairs) {
    std::vector<Bin> bins;
    while (left.count() > 0) {
      Bin& bin = bins.emplace_back();
      int64_t room = capacity - left.Take(capacity, bin);
      while (left.count() > 0 && left.smallest() <= room && std::ssize(bin) < items_max) {
        room -= seeks_pairs ? TakeForPairs(left, room, bin) : left.Take(room, bin);
      }
      std::ranges::sort(bin);
    }
    return bins;
  }

  std::span<const int64_t> sizes;
  int64_t capacity;
  int64_t items_max;
  Random& random;
};

}  // namespace

std::vector<Bin> PackBins(std::span<const int64_t> sizes, int64_t capacity, int64_t items_max,
                          uint64_t key) {
  Random random(key);
  const ItemsBySize items(sizes);
  BinFiller filler{sizes, capacity, items_max, random};
  std::vector<Bin> bins = filler.Fill(items, /*seeks_pairs=*/true);
  if ((std::ssize(bins) - 1) * capacity >= items.total()) {
    std::vector<Bin> greedy = filler.Fill(items, /*seeks_pairs=*/false);
    if (greedy.size() < bins.size()) bins = std::move(greedy);
  }
  for (size_t i = bins.size(); i > 1; --i) std::swap(bins[i - 1], bins[random.Below(i)]);
  return bins;
}

}  // namespace headrace
