// The parts from which the cursors of stages are made.
#pragma once

#include <functional>
#include <memory>
#include <utility>

#include "headrace/pipeline/registry.h"

namespace headrace {

// The base of a cursor with one input. By default it adds nothing to the position.
class StageCursor : public Cursor {
 public:
  void Mark(LaneMarks& marks) const override { input_->Mark(marks); }
  void FindReach(Reach& reach) const override { input_->FindReach(reach); }
  void Save(Position& position) const override { input_->Save(position); }
  Status Restore(PositionReader& position, const Context& context) override {
    return input_->Restore(position, context);
  }

 protected:
  explicit StageCursor(CursorPtr input) : input_(std::move(input)) {}
  Cursor& input() const { return *input_; }

 private:
  CursorPtr input_;
};

// Puts a `T(input's cursor, arguments...)` after each of `input`'s cursors. The factory owns the
// arguments, so its cursors may refer to them.
template <typename T, typename... Arguments>
CursorFactory WrapCursor(CursorFactory input, Arguments... arguments) {
  return [input = std::move(input), ... arguments = std::move(arguments)](uint32_t lane,
                                                                          uint64_t pass) {
    return std::make_unique<T>(input(lane, pass), arguments...);
  };
}

// A window closes when it reaches any of its limits. See also WindowReader.
struct Window {
  static Window From(const v1::Stage::Shuffle& limits) {
    return {limits.window_samples(), limits.window_bytes(), limits.budget_bytes()};
  }
  Status Check() const {
    HR_RETURN_IF_ERROR(CheckRange("window", samples_max, 1));
    return CheckRange("window_bytes", bytes_max, 1);
  }
  // How many more samples to read at once into one that has `samples` of `bytes`. Zero: it is full.
  uint64_t Room(uint64_t samples, uint64_t bytes) const;

  uint64_t samples_max = 1;
  uint64_t bytes_max = 1;
  uint64_t budget = 0;  // In bytes, with what it takes to hold each sample. Zero: it has none.
};

// How many samples a window had when it closed. Its input may have more after a change of course,
// so the window is then read again by this number.
struct WindowExtent {
  static constexpr uint64_t kChangesKept = 1 << 12;

  // For positions.
  static WindowExtent FromWord(uint64_t word) { return {word / kChangesKept, word % kChangesKept}; }
  uint64_t Word() const { return samples * kChangesKept + changes % kChangesKept; }
  bool IsBefore(uint64_t now) const { return samples > 0 && (now - changes) % kChangesKept != 0; }

  uint64_t samples = 0;
  uint64_t changes = 0;  // How many the course had had.
};

inline Status WindowDiffers(const char* stage) {
  return DataError(stage,
                   ": a window held other samples when it was read again; the data changed, or a "
                   "stage before ",
                   stage, "() is not deterministic");
}

CursorFactory TransformLane(CursorFactory input, TransformPtr transform);

// Keeps the samples for which `test` returns true.
using SampleTest = std::function<StatusOr<bool>(Sample&, const Context&)>;
CursorFactory KeepIf(CursorFactory input, SampleTest test);

// Counts within the lane, so it is right only in a pipeline of one lane.
CursorFactory SliceLane(CursorFactory input, uint64_t skip, uint64_t take);
// Every `step`th sample, from `first` on.
CursorFactory SelectEvery(CursorFactory input, uint64_t first, uint64_t step);
// The lane's share, when all `lanes` have the same input. The shares rotate from pass to pass.
CursorFactory SelectInTurn(CursorFactory input, uint32_t lanes);
// The samples whose numbers the lane is granted on demand. The numbers must increase.
CursorFactory SelectGranted(CursorFactory input);

}  // namespace headrace
