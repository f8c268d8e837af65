// Lets a cursor that buffers samples, such as a shuffle, save its position without the samples.
//
// The input's samples are numbered. A cursor that holds the samples 70 and 130 saves those numbers,
// and the input's position before sample 64, where the chunk with 70 starts. To restore, it reads
// the input again from there, and keeps 70 and 130.
#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "headrace/pipeline/cursors.h"

namespace headrace::compat::importer {

// How far a cursor reads ahead. Saved positions count in chunks, so this must never change.
inline constexpr Window kChunk = {kReadChunk, 16 << 20};

// Appends samples until `limits` are reached, and returns their size in bytes. The same position
// always gives the same chunk.
StatusOr<uint64_t> ReadChunk(Cursor& input, const Window& limits, Samples& out,
                             const Context& context);

class ReplayableInput {
 public:
  // A place from which the input can be read again.
  struct Mark {
    uint64_t number = 0;  // Of the sample that comes next.
    Position position;
  };

  struct Item {
    Sample sample;
    uint64_t number = 0;
    std::shared_ptr<const Mark> mark;  // The start of its chunk.
  };

  // Reads ahead by a `chunk`, so that the maps before it can use several threads.
  ReplayableInput(CursorPtr input, Window chunk) : input_(std::move(input)), limits_(chunk) {}

  // None at the end.
  StatusOr<std::optional<Item>> Next(const Context& context);
  // Whether Next has returned none.
  bool ended() const { return ended_; }

  // `oldest` is the mark of the oldest item that the caller still holds, or null if it holds none.
  void Save(const Mark* oldest, Position& position) const;
  // Passes to `visit` each item from that mark up to the last that Next had returned.
  Status Restore(PositionReader& position, const Context& context,
                 const std::function<Status(Item)>& visit);

 private:
  CursorPtr input_;
  Window limits_;
  std::shared_ptr<const Mark> mark_;  // Before the chunk.
  Samples chunk_;
  size_t taken_ = 0;
  uint64_t returned_ = 0;
  bool ended_ = false;
};

}  // namespace headrace::compat::importer
