// A stage of a running lane.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "headrace/pipeline/sample.h"

namespace headrace {

struct Reach;

// How much is read at once where the caller's count does not say: enough to keep threads busy.
inline constexpr uint64_t kReadChunk = 64;

// A few numbers from which a lane continues exactly as it would have. None: the lane's start.
// Loader states hold positions, so what each cursor saves is part of a stored format.
using Position = std::vector<uint64_t>;

// Takes the numbers of a position in order, and zeros after them. Zeros mean a stage's start.
class PositionReader {
 public:
  explicit PositionReader(std::span<const uint64_t> words) : words_(words) {}
  uint64_t Next() { return next_ < words_.size() ? words_[next_++] : 0; }
  // The next `count` numbers, or as many as are left.
  std::span<const uint64_t> Take(uint64_t count) {
    const std::span taken = words_.subspan(next_, std::min(count, words_.size() - next_));
    next_ += taken.size();
    return taken;
  }

 private:
  std::span<const uint64_t> words_;
  size_t next_ = 0;
};

inline Status NoRows() {
  return Error(StatusCode::kInternal, "the stage has no blocks of columns");
}

// A cursor reads no further ahead in its input than its position can describe, so it may be saved
// after any Read. Not thread-safe. After an error it may only be destroyed.
class Cursor {
 public:
  virtual ~Cursor() = default;
  // Appends `count` samples, or fewer at the end.
  virtual Status Read(size_t count, Samples& out, const Context& context) = 0;
  // Whether ReadRows works. It does what Read does, with rows of blocks of columns.
  virtual bool HasRows() const { return false; }
  virtual Status ReadRows(size_t /*count*/, RowRefs& /*out*/, const Context&) { return NoRows(); }
  // Fills in the marks of what it has read last, after its input has. They follow from its
  // position.
  virtual void Mark(LaneMarks& /*marks*/) const {}
  // Tells how far its source has been read. See reach.h.
  virtual void FindReach(Reach& /*reach*/) const {}
  // Appends its own numbers and then its input's.
  virtual void Save(Position& position) const = 0;
  // Called on a new cursor only. Whatever it has to read of its input again, it reads here.
  virtual Status Restore(PositionReader& position, const Context& context) = 0;
};

using CursorPtr = std::unique_ptr<Cursor>;

// For code that works on samples and on rows alike.
inline Status ReadFrom(Cursor& cursor, size_t count, Samples& out, const Context& context) {
  return cursor.Read(count, out, context);
}
inline Status ReadFrom(Cursor& cursor, size_t count, RowRefs& out, const Context& context) {
  return cursor.ReadRows(count, out, context);
}

// Makes a cursor at the start of one lane's share of one pass. It must outlive its cursors.
using CursorFactory = std::function<CursorPtr(uint32_t lane, uint64_t pass)>;

}  // namespace headrace
