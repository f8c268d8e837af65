// For cursors that hold on to some of their input's samples. They save the numbers of those, and
// get the samples back by reading the input again from the oldest.
#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "headrace/pipeline/cursors.h"

namespace headrace::compat::importer {

// What a cursor reads ahead. Positions count in chunks, so it is part of a stored format.
inline constexpr Window kChunk = {kReadChunk, 16 << 20};

// Appends samples until `limits` are reached, and says how many bytes they have. The same position
// always gives the same chunk.
StatusOr<uint64_t> ReadChunk(Cursor& input, const Window& limits, Samples& out,
                             const Context& context);

class Replayer {
 public:
  // A place from which the input can be read again.
  struct Mark {
    uint64_t number = 0;  // Of the sample that comes next.
    Position position;
  };

  struct Item {
    Sample sample;
    uint64_t number = 0;
    std::shared_ptr<const Mark> mark;  // At or before it.
  };

  // Reads ahead by a `chunk`, so that the maps before it can use several threads.
  Replayer(CursorPtr input, Window chunk) : input_(std::move(input)), limits_(chunk) {}

  // None at the end.
  StatusOr<std::optional<Item>> Next(const Context& context);
  // Whether Next has said so.
  bool ended() const { return ended_; }

  // `oldest` is the mark of the oldest item that is still held, or null.
  void Save(const Mark* oldest, Position& position) const;
  // Shows each item from that mark on.
  Status Restore(PositionReader& position, const Context& context,
                 const std::function<Status(Item)>& show);

 private:
  CursorPtr input_;
  Window limits_;
  std::shared_ptr<const Mark> mark_;  // Before the chunk.
  Samples chunk_;
  size_t taken_ = 0;
  uint64_t given_ = 0;
  bool ended_ = false;
};

}  // namespace headrace::compat::importer
