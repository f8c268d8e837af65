#include "headrace/media/jpeg_scan.h"

#include <algorithm>
#include <cstring>

namespace headrace {
namespace {

constexpr int kTurnSymbols = 4;            // That a block takes from one call of BitsAt.
constexpr uint32_t kRareSymbolBits = 128;  // More than a turn's other symbols can have together.

// Where in its block the last of so many coefficients belongs. Those past the end go to place 64.
constexpr auto kPlaces = [] {
  std::array<uint8_t, 64 + kTurnSymbols * JpegSymbol::kEndOfBlockStep> places{};
  std::ranges::fill(places, 64);
  size_t next = 1;
  for (int diagonal = 0; diagonal < 15; ++diagonal) {
    for (int i = 0; i <= diagonal; ++i) {
      const int row = diagonal % 2 == 1 ? i : diagonal - i;
      const int column = diagonal - row;
      if (row < 8 && column < 8) places[next++] = static_cast<uint8_t>(8 * row + column);
    }
  }
  return places;
}();

// A symbol together with the first bit of its value, which tells the sign.
struct SignedSymbol {
  SignedSymbol() = default;
  SignedSymbol(const JpegSymbol& symbol, bool is_positive) : bits(symbol.bits), step(symbol.step) {
    const int size = symbol.bits - symbol.code_bits;
    offset = static_cast<uint16_t>(-(symbol.code << size) - (is_positive ? 0 : (1 << size) - 1));
  }

  // `next` starts with the symbol.
  int16_t Value(uint64_t next) const {
    return static_cast<int16_t>((next >> (-bits & 63)) + offset);
  }

  // As they are, they stand for a rare symbol, which sets no coefficient.
  uint8_t bits = kRareSymbolBits;
  uint8_t step = JpegSymbol::kEndOfBlockStep;
  uint16_t offset = 0;  // From all of its bits, as a number, to the value.
};

}  // namespace

class JpegScan::Values {
 public:
  static constexpr int kIndexBits = 11;

  Values(const JpegCodes& codes, bool is_dc) : table_(codes, is_dc), id_(codes.symbols.data()) {
    for (const JpegSymbol& symbol : table_.symbols()) {
      const size_t count = common_.size() >> symbol.code_bits;
      if (count < 2) break;
      if (symbol.bits == 0) continue;
      SignedSymbol* own = &common_[symbol.code * count];
      std::fill_n(own, count / 2, SignedSymbol(symbol, false));
      std::fill_n(own + count / 2, count / 2, SignedSymbol(symbol, true));
    }
  }

  const JpegHuffmanTable& table() const { return table_; }
  bool IsFor(const JpegCodes& codes) const { return codes.symbols.data() == id_; }

  // The symbol that `next` starts with, unless it is a rare one.
  const SignedSymbol& Common(uint64_t next) const { return common_[next >> (64 - kIndexBits)]; }

  SignedSymbol Any(uint64_t next) const {
    if (const SignedSymbol& common = Common(next); common.bits <= kBitsAtMin) [[likely]]
      return common;
    const JpegSymbol symbol = table_.Find(next);
    return {symbol, (next << symbol.code_bits >> 63) != 0};
  }

 private:
  std::array<SignedSymbol, 1 << kIndexBits> common_;
  JpegHuffmanTable table_;
  const uint8_t* id_;
};

JpegScan::JpegScan(std::string_view data, std::span<const Block> blocks,
                   const JpegScanExtent& extent)
    : restart_interval_(extent.restart_interval) {
  tables_.reserve(8);  // A file has no more, so none moves.
  const auto table_for = [&](const JpegCodes& codes, bool is_dc) {
    const auto found =
        std::ranges::find_if(tables_, [&](auto& table) { return table.IsFor(codes); });
    return found != tables_.end() ? &*found : &tables_.emplace_back(codes, is_dc);
  };
  std::vector<JpegBlockTables> mcu;
  for (const Block& block : blocks) {
    uint8_t wanted = 64;
    while (wanted > 1 && (block.wanted >> kPlaces[wanted] & 1) == 0) --wanted;
    parts_.push_back(
        {block.component, table_for(block.dc, true), table_for(block.ac, false), wanted});
    mcu.push_back({&parts_.back().dc->table(), &parts_.back().ac->table()});
  }
  index_ = IndexJpegBlocks(data, mcu, extent);
}

JpegScan::~JpegScan() = default;

template <typename Found>
bool JpegScan::Pass(size_t mcus, const Found& found) {
  if (!index_ || mcus * parts_.size() > index_->starts.size() - next_block_) return false;
  const uint8_t* bytes = index_->bytes.get();
  const uint32_t* start = index_->starts.data() + next_block_;
  next_block_ += mcus * parts_.size();
  for (; mcus > 0; --mcus) {
    if (restart_interval_ > 0 && mcus_since_restart_++ == restart_interval_) {
      last_dc_ = {};
      mcus_since_restart_ = 1;
    }
    for (const Part& part : parts_) {
      const uint64_t next = BitsAt(bytes, *start);
      const SignedSymbol dc = part.dc->Any(next);
      found(part, static_cast<int16_t>(last_dc_[part.component] += dc.Value(next)),
            *start++ + dc.bits);
    }
  }
  return true;
}

bool JpegScan::Skip(size_t mcus) {
  return Pass(mcus, [](const Part& /*part*/, int16_t /*dc*/, uint32_t /*position*/) {});
}

struct JpegScan::Unfinished {
  // It goes on past the end of the block, to no effect, so that no branch depends on where that is.
  // Returns whether more is wanted. `after` may be this.
  bool TakeTurn(const uint8_t* bytes, Coefficients* batch, Unfinished& after) const {
    int16_t* values = batch[index].values;
    uint64_t next = BitsAt(bytes, position);
    uint32_t taken = 0;
    size_t reached = done;
#pragma GCC unroll 8
    for (int i = 0; i < kTurnSymbols; ++i) {
      const SignedSymbol& symbol = table->Common(next);
      const uint32_t bits = symbol.bits;
      reached += symbol.step;
      values[kPlaces[reached]] = symbol.Value(next);
      next <<= bits & 63;
      taken += bits;
    }
    after = *this;
    if (taken > kBitsAtMin) [[unlikely]] {
      // Symbols that lie past the bits at hand have set wrong values.
      if (taken % kRareSymbolBits > kBitsAtMin) {
        for (size_t i = done + 1; i <= 64; ++i) values[kPlaces[i]] = 0;
      }
      return after.RetakeTurn(bytes, values);
    }
    after.position += taken;
    after.done = static_cast<uint8_t>(reached);
    return reached < after.wanted;
  }

  // For a turn that has met a rare symbol or run out of bits.
  [[gnu::noinline]] bool RetakeTurn(const uint8_t* bytes, int16_t* values) {
    for (int i = 0; i < kTurnSymbols && done < wanted; ++i) {
      const uint64_t next = BitsAt(bytes, position);
      const SignedSymbol symbol = table->Any(next);
      done += symbol.step;
      position += symbol.bits;
      values[kPlaces[done]] = symbol.Value(next);
    }
    return done < wanted;
  }

  const Values* table;
  uint32_t position;
  uint16_t index;  // In the batch.
  uint8_t done;    // Like `wanted`, it counts coefficients.
  uint8_t wanted;
};

std::span<JpegScan::Coefficients> JpegScan::Read(size_t mcus_max) {
  // Batches of one size, since a short one is slow.
  const size_t room = batch_.size() / parts_.size();
  const size_t batches = (mcus_max + room - 1) / room;
  const size_t mcus = (mcus_max + batches - 1) / batches;
  const std::span<Coefficients> batch = std::span(batch_).first(mcus * parts_.size());
  std::memset(batch.data(), 0, batch.size_bytes());

  Unfinished blocks[kBatchBlocks];
  Unfinished* end = blocks;
  uint16_t index = 0;
  const bool found = Pass(mcus, [&](const Part& part, int16_t dc, uint32_t position) {
    if (part.wanted > 1) *end++ = {part.ac, position, index, 1, part.wanted};
    batch[index++].values[0] = dc;
  });
  if (!found) return {};

  const uint8_t* bytes = index_->bytes.get();
  while (end != blocks) {
    Unfinished* kept = blocks;
    for (const Unfinished& block : std::span(blocks, end)) {
      kept += block.TakeTurn(bytes, batch.data(), *kept) ? 1 : 0;
    }
    end = kept;
  }
  return batch;
}

}  // namespace headrace
