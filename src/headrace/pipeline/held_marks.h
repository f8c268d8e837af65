#pragma once

#include <vector>

#include "headrace/pipeline/cursor.h"

namespace headrace {

// The LaneMarks of a cursor that reads ahead of what it gives. They must follow what it has given,
// or the merge could end the stream while the cursor holds the last samples of a mix's input.
class HeldMarks {
 public:
  // Borrows `input`.
  explicit HeldMarks(const Cursor& input) : input_(input) {}

  // Before the cursor reads a window or a chunk, and after each read of so many samples into it.
  void Start();
  void Add(uint64_t samples);
  uint64_t samples() const { return reads_.back().samples; }
  // Whether a mix has run out of an input since the start. A window should close then, since that
  // mark comes only after all of it.
  bool HasNewEnd() const;
  // Whether a repeat before the cursor has begun another pass since the start.
  bool HasNewPass() const;

  // Until all that was read has been given: about the marks that the input had after `samples`.
  void MarkAfter(uint64_t samples, LaneMarks& marks) const;

 private:
  struct Read {
    uint64_t samples = 0;  // So far.
    uint64_t period = 0;
    double unread = 0;
  };

  LaneMarks OfInput() const;

  const Cursor& input_;
  LaneMarks start_;
  std::vector<Read> reads_;  // The first stands for the start.
};

}  // namespace headrace
