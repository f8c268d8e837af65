#include "headrace/media/jpeg_block_walker.h"

#include <algorithm>

namespace headrace {
namespace {

// The symbols before the last of a move have at most this step. Nearer than that to the end of a
// block, where the next symbol might be another block's, they are taken one at a time.
constexpr int kLeadingStepMax = 7;

}  // namespace

JpegBlockWalker::JpegBlockWalker(std::span<const JpegBlockTables> mcu, const uint8_t* bytes)
    : mcu_(std::ranges::count(mcu, mcu[0]) == std::ssize(mcu) ? mcu.first(1) : mcu), bytes_(bytes) {
  struct BlockMoves {
    const Move* first;
    const Move* several;
    const Move* single;
  };
  std::array<BlockMoves, kBlocksMax> blocks{};
  moves_.reserve(3 * mcu_.size());  // So that none moves.
  for (size_t i = 0; i < mcu_.size(); ++i) {
    const auto [dc, ac] = mcu_[i];
    blocks[i] = i > 0 && mcu_[i] == mcu_[i - 1]
                    ? blocks[i - 1]
                    : BlockMoves{NewMoves(*dc, ac), NewMoves(*ac, ac), NewMoves(*ac, nullptr)};
  }
  static constexpr Moves kNoMoves{};
  for (size_t i = 0; i < mcu_.size(); ++i) {
    const size_t next = (i + 1) % mcu_.size();
    for (uint32_t done = 0; done < kBlockStates; ++done) {
      const size_t at = i * kBlockStates + done;
      const bool ends = done == 64 || done > JpegSymbol::kEndOfBlockStep;
      // A walk stays in the state that a run past the end of a block leads to.
      const Move* moves = done == 0                     ? blocks[i].first
                          : done + kLeadingStepMax < 64 ? blocks[i].several
                          : done < 64                   ? blocks[i].single
                                                        : kNoMoves.data();
      transitions_[at] = ends
                             ? Transition{blocks[next].first, &transitions_[next * kBlockStates], 1}
                             : Transition{moves, &transitions_[at], 0};
    }
  }
}

// `moves` are for the bits that follow `before`. They get a symbol of `table`, and then as many of
// `next` as those bits tell.
void JpegBlockWalker::AddMoves(std::span<Move> moves, Move before, const JpegHuffmanTable& table,
                               const JpegHuffmanTable* next) {
  for (const JpegSymbol& symbol : table.symbols()) {
    const size_t count = moves.size() >> symbol.code_bits;
    if (count == 0) break;
    if (symbol.bits == 0) continue;
    const std::span<Move> own = moves.subspan(symbol.code * count, count);
    const Move after{static_cast<uint8_t>(before.bits + symbol.bits),
                     static_cast<uint8_t>(before.step + symbol.step)};
    // They repeat for each value.
    const size_t period = std::max<size_t>(moves.size() >> symbol.bits, 1);
    std::ranges::fill(own.first(period), after);
    if (next != nullptr && period > 1 && after.step <= kLeadingStepMax) {
      AddMoves(own.first(period), after, *next, next);
    }
    for (size_t i = period; i < count; i *= 2) std::copy_n(own.begin(), i, own.begin() + i);
  }
}

const JpegBlockWalker::Move* JpegBlockWalker::NewMoves(const JpegHuffmanTable& table,
                                                       const JpegHuffmanTable* next) {
  AddMoves(moves_.emplace_back(), {}, table, next);
  return moves_.back().data();
}

bool JpegBlockWalker::TakeRareSymbol(JpegWalk& walk) const {
  const uint32_t done = walk.state % kBlockStates;
  const auto [dc, ac] = mcu_[walk.state / kBlockStates];
  const JpegSymbol symbol = (done == 0 ? dc : ac)->Find(BitsAt(bytes_, walk.position));
  if (done > 64 || symbol.bits == 0) return false;
  *walk.next_end = walk.position += symbol.bits;
  const Transition& reached = transitions_[walk.state + symbol.step];
  walk.next_end += reached.ended_blocks;
  walk.state = static_cast<uint32_t>(reached.state - transitions_.data());
  return true;
}

// Returns a walk that has met a rare symbol, or null if one is at its limit.
template <size_t kCount>
JpegWalk* JpegBlockWalker::TakeCommonSymbols(std::span<JpegWalk, kCount> walks) const {
  // Locals, which a compiler can keep in registers.
  struct Local {
    uint64_t bits;
    const Move* moves;
    const Transition* state;
    uint32_t* next_end;
    uint32_t position;
    uint32_t taken;
  } locals[kCount];
#pragma GCC unroll 8
  for (size_t i = 0; i < kCount; ++i) {
    const Transition* state = &transitions_[walks[i].state];
    locals[i] = {0, state->moves, state, walks[i].next_end, walks[i].position, 1};
  }
  const uint8_t* bytes = bytes_;
  const auto may_go_on = [&] {
#pragma GCC unroll 8
    for (size_t i = 0; i < kCount; ++i) {
      if (locals[i].taken == 0 || locals[i].position >= walks[i].limit) return false;
    }
    return true;
  };
  while (may_go_on()) {
    // A move has at most 22 bits, so two leave enough to look up a third. A move of zeros leaves a
    // walk where it is, so the last turn finds it too.
#pragma GCC unroll 8
    for (int turn = 0; turn < 3; ++turn) {
#pragma GCC unroll 8
      for (Local& walk : locals) {
        if (turn == 0) walk.bits = BitsAt(bytes, walk.position);
        const size_t index = walk.bits >> (64 - kIndexBits);
        walk.taken = walk.moves[index].bits;
        const Transition& reached = walk.state[walk.moves[index].step];
        walk.bits <<= walk.taken;
        walk.moves = reached.moves;
        walk.state = reached.state;
        *walk.next_end = walk.position += walk.taken;
        walk.next_end += reached.ended_blocks;
      }
    }
  }
  JpegWalk* stopped = nullptr;
#pragma GCC unroll 8
  for (size_t i = 0; i < kCount; ++i) {
    walks[i].position = locals[i].position;
    walks[i].state = static_cast<uint32_t>(locals[i].state - transitions_.data());
    walks[i].next_end = locals[i].next_end;
    if (locals[i].taken == 0) stopped = &walks[i];
  }
  return stopped;
}

template <size_t kCount>
JpegWalk* JpegBlockWalker::AdvanceAll(std::span<JpegWalk, kCount> walks) const {
  JpegWalk* stopped = TakeCommonSymbols(walks);
  while (stopped != nullptr && TakeRareSymbol(*stopped)) stopped = TakeCommonSymbols(walks);
  return stopped;
}

JpegWalk* JpegBlockWalker::Advance(JpegWalk& walk) const {
  return AdvanceAll(std::span<JpegWalk, 1>(&walk, 1));
}

JpegWalk* JpegBlockWalker::Advance(std::span<JpegWalk, kWalks> walks) const {
  return AdvanceAll(walks);
}

}  // namespace headrace
