#include "headrace/media/jpeg_scan.h"

#include <algorithm>
#include <bit>
#include <cstring>

namespace headrace {
namespace {

// A table is looked up by this many bits. More would push the tables out of the first-level cache.
constexpr int kAcBits = 10;
constexpr int kDcBits = 7;

constexpr int kEndOfBlock = 64;  // As a step, it leaves any block.

// Where in its block each coefficient belongs. Places past the end go to the last, as in libjpeg.
// That is also where the zero of an end-of-block symbol lands, which changes nothing.
constexpr std::array<uint8_t, 2 * 64 + 16> kPlaces = [] {
  std::array<uint8_t, 2 * 64 + 16> places{};
  std::ranges::fill(places, 63);
  size_t next = 0;
  for (int diagonal = 0; diagonal < 15; ++diagonal) {
    for (int i = 0; i <= diagonal; ++i) {
      const int row = diagonal % 2 == 1 ? i : diagonal - i;
      const int column = diagonal - row;
      if (row < 8 && column < 8) places[next++] = static_cast<uint8_t>(8 * row + column);
    }
  }
  return places;
}();

// Of a value, in files of 8-bit samples.
constexpr int kValueBitsMax = 11;

// The value that n bits stand for is at their number plus 2^n - 1. The lower half are negative.
constexpr std::array<int16_t, 2 << kValueBitsMax> kValues = [] {
  std::array<int16_t, 2 << kValueBitsMax> values{};
  for (int mask = 1; mask < 1 << kValueBitsMax; mask = 2 * mask + 1) {
    for (int raw = 0; raw <= mask; ++raw) {
      values[mask + raw] = static_cast<int16_t>(2 * raw < mask ? raw - mask : raw);
    }
  }
  return values;
}();

// What the next bits hold: two symbols, each followed by the bits of its value, or else one, which
// then counts as both. A step is how far they move through the block.
struct Symbols {
  uint8_t bits = 0;
  uint8_t step = 0;
  uint8_t first_bits = 0;
  uint8_t first_step = UINT8_MAX;  // It stays so where the table knows no symbol.
  uint16_t first_mask = 0;         // Of the value's bits.
  uint16_t second_mask = 0;
};

// After Refill, at least 56 bits are at hand. Its work does not hold up the next look-up.
class BitReader {
 public:
  BitReader(const uint8_t* bytes, size_t bits_taken) : next_(bytes + bits_taken / 8) {
    Refill();
    Drop(bits_taken % 8);
  }

  void Refill() {
    uint64_t word = 0;
    std::memcpy(&word, next_, sizeof word);
    if constexpr (std::endian::native == std::endian::little) word = __builtin_bswap64(word);
    bits_ |= word >> count_;
    next_ += (63 - count_) / 8;
    count_ |= 56;
  }

  unsigned Peek(unsigned count) const { return static_cast<unsigned>(bits_ >> (64 - count)); }

  // The signed value whose bits end `end` bits ahead.
  int16_t Value(int end, size_t mask) const {
    return kValues[mask + (std::rotl(bits_, end) & mask)];
  }

  void Drop(unsigned count) {
    bits_ <<= count;
    count_ -= count;
  }

  size_t BitsTaken(const uint8_t* bytes) const { return 8 * (next_ - bytes) - count_; }

 private:
  const uint8_t* next_;
  uint64_t bits_ = 0;
  size_t count_ = 0;
};

}  // namespace

class JpegScan::Table {
 public:
  Table(const JpegCodes& codes, bool is_dc)
      : codes_(codes), is_dc_(is_dc), entries_(size_t{1} << (is_dc ? kDcBits : kAcBits)) {
    const int width = is_dc ? kDcBits : kAcBits;
    // Codes ascend with their length, so their entries follow one another.
    std::vector<std::pair<int, Symbols>> shorts;
    for (int length = 1; length <= width; ++length) {
      for (int i = codes.counts[length - 1]; i > 0 && shorts.size() < codes.symbols.size(); --i) {
        shorts.emplace_back(length, Single(length, codes.symbols[shorts.size()]));
      }
    }
    size_t start = 0;
    for (const auto& [length, first] : shorts) {
      const size_t end = std::min(start + (size_t{1} << (width - length)), entries_.size());
      std::fill(entries_.begin() + start, entries_.begin() + end, first);
      if (!is_dc && first.first_step < kEndOfBlock && first.bits < width) {
        AddSeconds(std::span(entries_).subspan(start, end - start), width - first.bits, shorts);
      }
      start = end;
    }
  }

  bool IsFor(const JpegCodes& codes, bool is_dc) const {
    return codes.symbols.data() == codes_.symbols.data() && is_dc == is_dc_;
  }

  const Symbols* entries() const { return entries_.data(); }

  // The symbol whose code starts the 16 bits, or one of no bits if there is none.
  Symbols Search(unsigned bits) const {
    unsigned code = 0;
    size_t index = 0;
    for (int length = 1; length <= 16; ++length) {
      const unsigned count = codes_.counts[length - 1];
      const unsigned rank = (bits >> (16 - length)) - code;
      if (rank < count) {
        return index + rank < 256 ? Single(length, codes_.symbols[index + rank]) : Symbols{};
      }
      index += count;
      code = 2 * (code + count);
    }
    return {};
  }

 private:
  Symbols Single(int length, int symbol) const {
    constexpr int kSixteenZeros = 0xf0;
    const int size = symbol % 16;
    if (size > kValueBitsMax) return {};
    const bool ends = !is_dc_ && size == 0 && symbol != kSixteenZeros;
    const auto bits = static_cast<uint8_t>(length + size);
    const auto step = static_cast<uint8_t>(ends ? kEndOfBlock : symbol / 16 + 1);
    const auto mask = static_cast<uint16_t>((1 << size) - 1);
    return {bits, step, bits, step, mask, mask};
  }

  // `entries` have one code, and repeat for each value that may follow it. `room` bits come then.
  static void AddSeconds(std::span<Symbols> entries, int room,
                         std::span<const std::pair<int, Symbols>> shorts) {
    const size_t period = std::min(size_t{1} << room, entries.size());
    size_t next = 0;
    for (const auto& [length, second] : shorts) {
      if (length > room) break;
      for (size_t left = size_t{1} << (room - length); left > 0 && next < period; --left) {
        Symbols& both = entries[next++];
        if (second.bits == 0) continue;
        both.bits += second.bits;
        both.step += second.step;
        both.second_mask = second.first_mask;
      }
    }
    for (size_t i = period; i < entries.size(); ++i) entries[i] = entries[i - period];
  }

  JpegCodes codes_;
  bool is_dc_;
  std::vector<Symbols> entries_;
};

JpegScan::JpegScan(std::string_view data, std::span<const Block> blocks, unsigned restart_interval)
    : restart_interval_(restart_interval), rest_(data) {
  tables_.reserve(2 * blocks.size());  // So that none moves.
  for (const Block& block : blocks) {
    parts_.push_back({block.component, TableFor(block.dc, true), TableFor(block.ac, false)});
  }
}

JpegScan::~JpegScan() = default;

const JpegScan::Table* JpegScan::TableFor(const JpegCodes& codes, bool is_dc) {
  for (const Table& table : tables_) {
    if (table.IsFor(codes, is_dc)) return &table;
  }
  return &tables_.emplace_back(codes, is_dc);
}

bool JpegScan::Read(Coefficients* const* blocks) { return Next<true>(blocks); }

bool JpegScan::Skip() { return Next<false>(nullptr); }

template <bool kKeep>
bool JpegScan::Next(Coefficients* const* blocks) {
  if (restart_interval_ > 0 && mcus_since_restart_++ == restart_interval_ && !Restart()) {
    return false;
  }
  if (!at_marker_ && window_bytes_ - bits_taken_ / 8 < kMcuBytesMax) FillWindow();

  BitReader reader(window_.data(), bits_taken_);
  for (const Part& part : parts_) {
    int16_t* block = kKeep ? **blocks++ : nullptr;
    reader.Refill();
    Symbols dc = part.dc->entries()[reader.Peek(kDcBits)];
    if (dc.bits == 0) dc = part.dc->Search(reader.Peek(16));
    if (dc.bits == 0) return false;
    last_dc_[part.component] += reader.Value(dc.bits, dc.first_mask);
    if constexpr (kKeep) block[0] = static_cast<int16_t>(last_dc_[part.component]);
    reader.Drop(dc.bits);

    const Symbols* entries = part.ac->entries();
    for (size_t last = 0; last < 63;) {
      const Symbols& next = entries[reader.Peek(kAcBits)];
      reader.Refill();
      if (last + next.first_step < 63) [[likely]] {
        if constexpr (kKeep) {
          block[kPlaces[last + next.first_step]] = reader.Value(next.first_bits, next.first_mask);
          block[kPlaces[last + next.step]] = reader.Value(next.bits, next.second_mask);
        }
        last += next.step;
        reader.Drop(next.bits);
        continue;
      }
      // Either the code is long, or the block ends here and a second symbol would be the next's.
      const Symbols one = next.bits == 0 ? part.ac->Search(reader.Peek(16)) : next;
      if (one.bits == 0) return false;
      last += one.first_step;
      if constexpr (kKeep) block[kPlaces[last]] = reader.Value(one.first_bits, one.first_mask);
      reader.Drop(one.first_bits);
    }
  }
  bits_taken_ = reader.BitsTaken(window_.data());
  return bits_taken_ <= 8 * window_bytes_;
}

bool JpegScan::Restart() {
  constexpr unsigned kFirstRestartMarker = 0xd0;
  if (!at_marker_) FillWindow();
  const size_t code = rest_.find_first_not_of('\xff');
  if (!at_marker_ || code == std::string_view::npos ||
      static_cast<uint8_t>(rest_[code]) != kFirstRestartMarker + restarts_++ % 8) {
    return false;
  }
  rest_.remove_prefix(code + 1);
  at_marker_ = false;
  window_bytes_ = bits_taken_ = 0;
  last_dc_ = {};
  mcus_since_restart_ = 1;
  return true;
}

// In the data, 0xff is followed by a zero. Followed by anything else, it starts a marker.
void JpegScan::FillWindow() {
  window_bytes_ -= bits_taken_ / 8;
  std::memmove(window_.data(), window_.data() + bits_taken_ / 8, window_bytes_);
  bits_taken_ %= 8;
  while (window_bytes_ < kWindowBytes) {
    const std::string_view ahead = rest_.substr(0, kWindowBytes - window_bytes_);
    const size_t plain = std::min(ahead.find('\xff'), ahead.size());
    std::ranges::copy(ahead.substr(0, plain), reinterpret_cast<char*>(&window_[window_bytes_]));
    window_bytes_ += plain;
    rest_.remove_prefix(plain);
    if (window_bytes_ == kWindowBytes) return;
    at_marker_ = !rest_.starts_with(std::string_view("\xff\0", 2));
    if (at_marker_) return;
    window_[window_bytes_++] = 0xff;
    rest_.remove_prefix(2);
  }
}

}  // namespace headrace
