#include "headrace/pipeline/window_reader.h"

#include <algorithm>

namespace headrace {

void WindowReader::Open(uint64_t length_min) {
  limits_.budget = budgets_[0];
  budgets_ = {budgets_[1], planned_.budget};
  before_.clear();
  input_.Save(before_);
  marks_.Start();
  bytes_ = 0;
  length_min_ = std::min(length_min, limits_.samples_max);
}

uint64_t WindowReader::Room() const {
  const uint64_t room = marks_.HasNewEnd() ? 0 : limits_.Room(samples(), bytes_);
  if (room > 0 || samples() >= length_min_) return room;
  return std::min(kReadChunk, length_min_ - samples());
}

void WindowReader::Add(uint64_t samples, uint64_t bytes) {
  marks_.Add(samples);
  bytes_ += bytes;
}

// Plan version 1 has no budgets. Its positions never begin with a zero and then another number.
void WindowReader::SaveOwn(const Budgets& budgets, const Progress& progress,
                           Position& position) const {
  if (planned_.budget > 0) {
    position.insert(position.end(), {0, budgets[0], budgets[1], progress.length});
  }
  position.insert(position.end(), {progress.taken, progress.digest});
}

void WindowReader::SaveOpen(const Progress& progress, Position& position) const {
  SaveOwn({limits_.budget, budgets_[0]}, progress, position);
  position.insert(position.end(), before_.begin(), before_.end());
}

void WindowReader::SaveClosed(Position& position) const {
  SaveOwn(budgets_, {}, position);
  input_.Save(position);
}

StatusOr<WindowReader::Progress> WindowReader::Restore(PositionReader& position,
                                                       const Context& context) {
  Progress progress{position.Next(), position.Next()};
  if (planned_.budget > 0 && progress.taken == 0 && progress.digest != 0) {
    budgets_ = {progress.digest, std::max<uint64_t>(1, position.Next())};
    progress.length = position.Next();
    progress.taken = position.Next();
    progress.digest = position.Next();
  } else if (planned_.budget > 0 && progress.taken > 0) {
    // A dispatcher's journal may hand a position of version 1 to a job of any version.
    budgets_[0] = UINT64_MAX;
  }
  HR_RETURN_IF_ERROR(input_.Restore(position, context));
  return progress;
}

}  // namespace headrace
