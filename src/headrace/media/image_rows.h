// What the decoders of formats with palettes and packed rows share.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace headrace {

using Colour = std::array<uint8_t, 3>;
using Palette = std::array<Colour, 256>;

// 2^bits levels from black to white, for `bits` from 1 to 8.
inline Palette GrayPalette(int bits) {
  Palette palette{};
  const int top = (1 << bits) - 1;
  for (int i = 0; i <= top; ++i) palette[i].fill(static_cast<uint8_t>(i * 255 / top));
  return palette;
}

// Sample `index` of a row whose samples have 1, 2, 4 or 8 bits, from each byte's highest.
inline uint8_t PackedSample(const uint8_t* row, size_t index, int bits) {
  const size_t bit = index * bits;
  return (row[bit / 8] >> (8 - bits - bit % 8)) & ((1 << bits) - 1);
}

}  // namespace headrace
