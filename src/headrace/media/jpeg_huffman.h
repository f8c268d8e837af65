// The Huffman codes of a sequential JPEG scan (ITU-T T.81, annexes C and F).
#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <cstring>
#include <span>
#include <vector>

namespace headrace {

// A Huffman table, as its segment has it. Borrowed. libjpeg has checked that the codes fit.
struct JpegCodes {
  std::span<const uint8_t, 16> counts;  // Of the codes of each length, from 1.
  std::span<const uint8_t, 256> symbols;
};

// A code, which the bits of a coefficient's value follow.
struct JpegSymbol {
  // More than any other symbol can pass the end of a block by.
  static constexpr int kEndOfBlockStep = 80;

  uint16_t code = 0;
  uint8_t code_bits = 0;
  uint8_t bits = 0;  // With the value's. Zero: it is no symbol of a file of 8-bit samples.
  uint8_t step = 0;  // How many of the block's 64 coefficients it accounts for.
};

class JpegHuffmanTable {
 public:
  JpegHuffmanTable(const JpegCodes& codes, bool is_dc);

  // In the order of their codes, which is also that of their lengths.
  std::span<const JpegSymbol> symbols() const { return symbols_; }
  // The symbol that starts at the highest bit of `bits`.
  JpegSymbol Find(uint64_t bits) const;

 private:
  std::vector<JpegSymbol> symbols_;
  // For each length: where its codes end, extended to 16 bits, and a code's index less the code.
  std::array<int32_t, 16> ends_{};
  std::array<int32_t, 16> offsets_{};
};

// The tables of a block of the MCU, the unit in which the components take turns.
struct JpegBlockTables {
  const JpegHuffmanTable* dc;
  const JpegHuffmanTable* ac;

  friend bool operator==(const JpegBlockTables&, const JpegBlockTables&) = default;
};

inline constexpr uint32_t kBitsAtMin = 57;

// At least kBitsAtMin bits from bit `position` of `bytes` on, the first of them highest. Reads 8
// bytes.
inline uint64_t BitsAt(const uint8_t* bytes, uint32_t position) {
  uint64_t word = 0;
  std::memcpy(&word, bytes + position / 8, sizeof word);
  if constexpr (std::endian::native == std::endian::little) word = __builtin_bswap64(word);
  return word << position % 8;
}

}  // namespace headrace
