// Passes over the blocks of a JPEG scan to note where each ends, without working out any value.
//
// One symbol must be known before the next can be looked up, which leaves most of a processor idle.
// So the walker takes turns between several places in the data. It is a state machine without
// branches, since a wrong guess of where a block ends would hold up all of them.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "headrace/media/jpeg_huffman.h"

namespace headrace {

// A walk through part of the data. Positions count bits.
struct JpegWalk {
  // It can pass its limit by so many bits, and read 8 bytes there.
  static constexpr uint32_t kOverrunBits = 128;

  uint32_t position = 0;
  uint32_t limit = 0;
  uint32_t state = 0;  // Zero: at the start of an MCU.
  // Where to note the next end of a block. A block has at least two bits.
  uint32_t* next_end = nullptr;
};

class JpegBlockWalker {
 public:
  static constexpr size_t kBlocksMax = 10;
  static constexpr int kWalks = 3;

  // Borrows the tables, and `bytes`, which has no escapes.
  JpegBlockWalker(std::span<const JpegBlockTables> mcu, const uint8_t* bytes);

  // After so many blocks, the same tables come again.
  size_t period() const { return mcu_.size(); }

  // Each goes on until a walk is at its limit, or before something that is not valid. Returns the
  // latter kind of walk, or else null.
  JpegWalk* Advance(JpegWalk& walk) const;
  JpegWalk* Advance(std::span<JpegWalk, kWalks> walks) const;

 private:
  static constexpr int kIndexBits = 11;
  // A state is a block of the MCU times this, plus the number of its coefficients that are done.
  static constexpr uint32_t kBlockStates = 64 + JpegSymbol::kEndOfBlockStep;

  // What one or more symbols come to. All zeros where the table cannot tell.
  struct Move {
    uint8_t bits;
    uint8_t step;
  };
  using Moves = std::array<Move, 1 << kIndexBits>;  // By the next bits.
  // A state plus a step leads to one of these.
  struct Transition {
    const Move* moves;        // For the next symbols.
    const Transition* state;  // Itself, or the start of the next block.
    size_t ended_blocks;
  };

  static void AddMoves(std::span<Move> moves, Move before, const JpegHuffmanTable& table,
                       const JpegHuffmanTable* next);
  const Move* NewMoves(const JpegHuffmanTable& table, const JpegHuffmanTable* next);
  template <size_t kCount>
  JpegWalk* AdvanceAll(std::span<JpegWalk, kCount> walks) const;
  template <size_t kCount>
  JpegWalk* TakeCommonSymbols(std::span<JpegWalk, kCount> walks) const;
  bool TakeRareSymbol(JpegWalk& walk) const;

  std::span<const JpegBlockTables> mcu_;
  const uint8_t* bytes_;
  std::vector<Moves> moves_;
  std::array<Transition, kBlocksMax * kBlockStates> transitions_;
};

}  // namespace headrace
