#pragma once

#include <array>

#include "headrace/pipeline/cursors.h"
#include "headrace/pipeline/held_marks.h"

namespace headrace {

// The bookkeeping of a cursor that reads its input one window at a time: where each window closes,
// and what the cursor saves and marks while it holds one. The cursor does the reading.
//
// A position has the budget of its window and of the next. So both are read again as they were, by
// this stage or for a later one, even if the job's budget is divided otherwise since.
class WindowReader {
 public:
  // Of the cursor within its window. All zero if it is between two.
  struct Progress {
    uint64_t taken = 0;
    uint64_t digest = 0;
    uint64_t length = 0;  // In samples, if the cursor has read it all and needs to know.
  };

  // Borrows `input`.
  WindowReader(Cursor& input, const Window& limits)
      : input_(input), planned_(limits), limits_(limits), budgets_{limits.budget, limits.budget} {}

  // Begins a window, which has room for `length_min` samples whatever their sizes.
  void Open(uint64_t length_min = 0);
  // How many samples to read next. Zero: the window is full, or must close for its marks.
  uint64_t Room() const;
  // To be called after each read.
  void Add(uint64_t samples, uint64_t bytes);
  const HeldMarks& marks() const { return marks_; }
  uint64_t samples() const { return marks_.samples(); }

  // Each ends with a position of the input: that before the open window, or the present one.
  void SaveOpen(const Progress& progress, Position& position) const;
  void SaveClosed(Position& position) const;
  // Restores the input. If the result has anything taken, the cursor then opens the window again.
  StatusOr<Progress> Restore(PositionReader& position, const Context& context);

 private:
  using Budgets = std::array<uint64_t, 2>;

  void SaveOwn(const Budgets& budgets, const Progress& progress, Position& position) const;

  Cursor& input_;
  Window planned_;
  Window limits_;    // Of the open window.
  Budgets budgets_;  // Of the next two.
  Position before_;
  HeldMarks marks_{input_};
  uint64_t bytes_ = 0;
  uint64_t length_min_ = 0;
};

}  // namespace headrace
