// Only the first block's start is known, yet JpegBlockWalker needs several places to walk from. So
// it starts at arbitrary bits, as if an MCU began there. Such a walk reads nonsense at first, but
// Huffman codes soon fall into step. The one walk that is known to be right then only has to go on
// until it ends the same block of an MCU at the same bit as a guessed walk. From there on the two
// are alike, so it takes over the other's results. A guess that never falls into step costs time.
#include "headrace/media/jpeg_block_index.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "headrace/media/jpeg_block_walker.h"

namespace headrace {
namespace {

// The data between two markers, without its escapes: there 0xff is followed by a zero.
class JpegSegments {
 public:
  static constexpr size_t kSlackBytes = 32;

  explicit JpegSegments(std::string_view data)
      : rest_(data), bytes_(std::make_unique_for_overwrite<uint8_t[]>(data.size() + kSlackBytes)) {}

  const uint8_t* bytes() const { return bytes_.get(); }
  std::unique_ptr<uint8_t[]> TakeBytes() { return std::move(bytes_); }

  // Returns `end`, or that of the segment if it is less. The bits up to it and kSlackBytes more can
  // then be read. Past the segment, they are zeros.
  uint32_t ReadUpTo(size_t end) {
    const size_t wanted = end / 8 + kSlackBytes;
    while (!at_marker_ && size_ < wanted) {
      const std::string_view ahead = rest_.substr(0, wanted - size_);
      const size_t plain = std::min(ahead.find('\xff'), ahead.size());
      std::memmove(&bytes_[size_], ahead.data(), plain);
      size_ += plain;
      rest_.remove_prefix(plain);
      if (size_ == wanted) break;
      at_marker_ = !rest_.starts_with(std::string_view("\xff\0", 2));
      if (at_marker_) {
        std::memset(&bytes_[size_], 0, kSlackBytes);
      } else {
        bytes_[size_++] = 0xff;
        rest_.remove_prefix(2);
      }
    }
    return static_cast<uint32_t>(std::min(end, 8 * size_));
  }

  // Moves on to the next segment, and returns where it starts. Empty if its marker is wrong.
  std::optional<uint32_t> Restart() {
    constexpr unsigned kFirstRestartMarker = 0xd0;
    const uint32_t start = ReadUpTo(SIZE_MAX);
    const size_t code = rest_.find_first_not_of('\xff');
    if (code == std::string_view::npos ||
        static_cast<uint8_t>(rest_[code]) != kFirstRestartMarker + restarts_++ % 8) {
      return std::nullopt;
    }
    rest_.remove_prefix(code + 1);
    at_marker_ = false;
    return start;
  }

 private:
  std::string_view rest_;
  std::unique_ptr<uint8_t[]> bytes_;
  size_t size_ = 0;
  bool at_marker_ = false;
  unsigned restarts_ = 0;
};

class JpegIndexer {
 public:
  JpegIndexer(std::string_view data, std::span<const JpegBlockTables> mcu, size_t blocks_total)
      : segments_(data),
        walker_(mcu, segments_.bytes()),
        bits_per_block_(8.0 * data.size() / blocks_total) {}

  std::optional<JpegBlockIndex> Run(size_t blocks, size_t segment_blocks) && {
    std::vector<uint32_t> bounds = {0};  // Where each needed segment starts.
    while (bounds.size() * segment_blocks < blocks) {
      const std::optional<uint32_t> next = segments_.Restart();
      if (!next) return std::nullopt;
      bounds.push_back(*next);
    }
    for (std::span<const uint32_t> rest = bounds; !rest.empty();) {
      const bool are_short = rest.size() > kWalks && rest[kWalks] - rest[0] <= kStretchMax;
      if (!(are_short ? IndexSideBySide(rest, segment_blocks)
                      : IndexSegment(rest[0], rest.size() > 1 ? rest[1] : UINT32_MAX,
                                     std::min(starts_.size() + segment_blocks, blocks)))) {
        return std::nullopt;
      }
      rest = rest.subspan(are_short ? kWalks : 1);
    }
    return JpegBlockIndex{segments_.TakeBytes(), std::move(starts_)};
  }

 private:
  static constexpr int kWalks = JpegBlockWalker::kWalks;
  // In bits. A guessed walk usually falls into step within a few thousand.
  static constexpr uint32_t kGuessMin = 4096;
  static constexpr uint32_t kStretchMax = 1 << 20;
  static constexpr uint32_t kStride = 512;  // Of the known walk, between looks at a guessed one.

  struct Guess {
    uint32_t* starts = nullptr;  // Of its blocks, up to walk.next_end.
    JpegWalk walk;
  };

  // For the notes of walks over one stretch, and of their overruns. It lasts until the next use.
  static uint32_t* Room() {
    thread_local const auto room = std::make_unique_for_overwrite<uint32_t[]>(
        kStretchMax / 2 + kWalks * JpegWalk::kOverrunBits);
    return room.get();
  }

  // Adds so many blocks of each of the first segments, whose known starts spare the guessing.
  bool IndexSideBySide(std::span<const uint32_t> bounds, size_t blocks) {
    const auto notes = [&, room = Room()](size_t i) {
      return room + (bounds[i] - bounds[0]) / 2 + i * JpegWalk::kOverrunBits;
    };
    std::array<JpegWalk, kWalks> walks;
    for (size_t i = 0; i < kWalks; ++i) {
      *notes(i) = bounds[i];
      walks[i] = {bounds[i], bounds[i + 1], 0, notes(i) + 1};
    }
    walker_.Advance(walks);
    for (size_t i = 0; i < kWalks; ++i) {
      walker_.Advance(walks[i]);
      const std::span<const uint32_t> found(notes(i), walks[i].next_end);
      if (found.size() <= blocks || found[blocks] > bounds[i + 1]) return false;
      starts_.insert(starts_.end(), found.data(), &found[blocks]);
    }
    return true;
  }

  // Makes `starts_` that long, with the blocks of the segment at `start`, which ends by `limit`.
  bool IndexSegment(uint32_t start, uint32_t limit, size_t count) {
    const auto end_by = [&](uint32_t end) { return segments_.ReadUpTo(std::min(end, limit)); };
    known_ = {.position = start};
    starts_.push_back(start);
    // One more start is the end of the last block.
    while (starts_.size() <= count) {
      const double estimate = bits_per_block_ * static_cast<double>(count + 1 - starts_.size());
      const auto stretch = static_cast<uint32_t>(std::min<double>(estimate + kStride, kStretchMax));
      const uint32_t end = end_by(known_.position + stretch);
      if (end <= known_.position || !WalkTo(end)) break;
      bits_per_block_ = static_cast<double>(known_.position) / static_cast<double>(starts_.size());
    }
    if (starts_.size() <= count || end_by(starts_[count]) < starts_[count]) return false;
    starts_.resize(count);
    return true;
  }

  // Advances the known walk. False if it meets something invalid.
  bool WalkTo(uint32_t end) {
    if (end - known_.position >= kWalks * kGuessMin) {
      for (const Guess& guess : MakeGuesses(known_.position, end)) {
        while (known_.position < guess.walk.position && !TakeOver(guess)) {
          if (known_.position >= end) return true;
          if (!Stride(end)) return false;
        }
      }
    }
    while (known_.position < end) {
      if (!Stride(end)) return false;
    }
    return true;
  }

  bool Stride(uint32_t end) {
    uint32_t ends[(kStride + JpegWalk::kOverrunBits) / 2];
    known_.next_end = ends;
    known_.limit = std::min(known_.position + kStride, end);
    const bool valid = walker_.Advance(known_) == nullptr;
    starts_.insert(starts_.end(), ends, std::exchange(known_.next_end, nullptr));
    return valid;
  }

  bool TakeOver(const Guess& guess) {
    const std::span<const uint32_t> found(guess.starts, guess.walk.next_end);
    const auto same = std::ranges::lower_bound(found, starts_.back());
    if (same == found.end() || *same != starts_.back() ||
        (same - found.begin()) % walker_.period() != (starts_.size() - 1) % walker_.period()) {
      return false;
    }
    starts_.insert(starts_.end(), same + 1, found.end());
    known_ = guess.walk;
    return true;
  }

  // Covers most of [begin, end) with guessed walks, in order.
  std::vector<Guess> MakeGuesses(uint32_t begin, uint32_t end) const {
    uint32_t* room = Room();
    std::array<JpegWalk, kWalks> walks;
    std::array<uint32_t*, kWalks> starts{};
    const auto start = [&](size_t i, uint32_t position, uint32_t limit) {
      starts[i] = &room[(position - begin) / 2];
      *starts[i] = position;
      walks[i] = {position, limit, 0, starts[i] + 1};
    };
    // The gap keeps the notes of one walk from those of the next.
    const auto split = [&](size_t i, JpegWalk& other, uint32_t position) {
      start(i, position, std::exchange(other.limit, position - 2 * JpegWalk::kOverrunBits));
    };
    const auto left = [](const JpegWalk& walk) { return int64_t{walk.limit} - walk.position; };
    start(0, begin, end);
    for (size_t i = 1; i < kWalks; ++i) split(i, walks[i - 1], begin + (end - begin) / kWalks * i);

    std::vector<Guess> guesses;
    for (;;) {
      // Near its limit, a walk may have met the end of the data, and so keeps what it has found.
      JpegWalk* stuck = walker_.Advance(walks);
      if (stuck != nullptr && left(*stuck) > JpegWalk::kOverrunBits) {
        start(stuck - walks.data(), stuck->position + 1, stuck->limit);
        continue;
      }
      // A walk that is done takes half of the longest that is left.
      const auto [done, longest] = std::ranges::minmax_element(walks, {}, left);
      if (left(*longest) < kGuessMin) break;
      const size_t i = done - walks.begin();
      guesses.push_back({starts[i], *done});
      split(i, *longest, longest->position + static_cast<uint32_t>(left(*longest) / 2));
    }
    for (size_t i = 0; i < kWalks; ++i) guesses.push_back({starts[i], walks[i]});
    std::ranges::sort(guesses, {}, &Guess::starts);
    return guesses;
  }

  JpegSegments segments_;
  const JpegBlockWalker walker_;
  double bits_per_block_;
  std::vector<uint32_t> starts_;  // The last is of the block that `known_` is in.
  JpegWalk known_;
};

}  // namespace

std::optional<JpegBlockIndex> IndexJpegBlocks(std::string_view data,
                                              std::span<const JpegBlockTables> mcu,
                                              const JpegScanExtent& extent) {
  if (data.size() > UINT32_MAX / 16) return std::nullopt;
  const size_t segment = extent.restart_interval > 0 ? extent.restart_interval : extent.total;
  return JpegIndexer(data, mcu, extent.total * mcu.size())
      .Run(extent.needed * mcu.size(), segment * mcu.size());
}

}  // namespace headrace
