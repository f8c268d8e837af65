#include "headrace/media/jpeg_huffman.h"

namespace headrace {

JpegHuffmanTable::JpegHuffmanTable(const JpegCodes& codes, bool is_dc) {
  constexpr int kSixteenZeros = 0xf0;
  constexpr int kValueBitsMax = 11;
  symbols_.reserve(codes.symbols.size());
  int code = 0;
  for (int length = 1; length <= 16; ++length, code *= 2) {
    offsets_[length - 1] = static_cast<int>(symbols_.size()) - code;
    for (int i = codes.counts[length - 1]; i > 0 && symbols_.size() < codes.symbols.size(); --i) {
      const int symbol = codes.symbols[symbols_.size()];
      const int size = symbol % 16;
      const bool ends = !is_dc && size == 0 && symbol != kSixteenZeros;
      symbols_.push_back(
          {.code = static_cast<uint16_t>(code++),
           .code_bits = static_cast<uint8_t>(length),
           .bits = static_cast<uint8_t>(size > kValueBitsMax ? 0 : length + size),
           .step = static_cast<uint8_t>(ends ? JpegSymbol::kEndOfBlockStep : symbol / 16 + 1)});
    }
    ends_[length - 1] = code << (16 - length);
  }
}

JpegSymbol JpegHuffmanTable::Find(uint64_t bits) const {
  const auto first = static_cast<int32_t>(bits >> 48);
  int shorter = 0;
  for (const int32_t end : ends_) shorter += first >= end ? 1 : 0;
  return shorter == 16 ? JpegSymbol{} : symbols_[offsets_[shorter] + (first >> (15 - shorter))];
}

}  // namespace headrace
