#include "headrace/pipeline/select_cursor.h"

#include <algorithm>
#include <utility>

namespace headrace {
namespace {

class SelectCursor final : public Cursor {
 public:
  // With a `step` of zero, the pieces decide.
  SelectCursor(CursorPtr input, uint64_t first, uint64_t step)
      : input_(std::move(input)), first_(first), step_(step) {}

  Status Read(size_t count, Samples& out, const Context& context) override {
    for (; count > 0; --count, ++taken_) {
      std::optional<uint64_t> wanted = first_ + taken_ * step_;
      if (step_ == 0) {
        HR_ASSIGN_OR_RETURN(wanted, context.pieces->At(taken_, context.stop));
      }
      if (!wanted) return {};
      if (*wanted < seen_) return InvalidArgument("a lane's pieces must increase");
      Samples samples;
      while (seen_ <= *wanted) {
        const uint64_t asked = std::min(kReadChunk, *wanted - seen_ + 1);
        samples.clear();
        HR_RETURN_IF_ERROR(input_->Read(asked, samples, context));
        seen_ += samples.size();
        if (samples.size() < asked) return {};
      }
      out.push_back(std::move(samples.back()));
    }
    return {};
  }

  void Save(Position& position) const override {
    position.insert(position.end(), {taken_, seen_});
    input_->Save(position);
  }

  Status Restore(PositionReader& position, const Context& context) override {
    taken_ = position.Next();
    seen_ = position.Next();
    return input_->Restore(position, context);
  }

 private:
  CursorPtr input_;
  uint64_t first_;
  uint64_t step_;
  uint64_t taken_ = 0;
  uint64_t seen_ = 0;
};

}  // namespace

CursorFactory SelectEvery(CursorFactory input, uint64_t first, uint64_t step) {
  return [input = std::move(input), first, step](uint32_t lane, uint64_t pass) {
    return std::make_unique<SelectCursor>(input(lane, pass), first, step);
  };
}

CursorFactory SelectInTurn(CursorFactory input, uint32_t lanes) {
  return [input = std::move(input), lanes](uint32_t lane, uint64_t pass) {
    return std::make_unique<SelectCursor>(input(lane, pass), (lane + pass % lanes) % lanes, lanes);
  };
}

CursorFactory SelectPieces(CursorFactory input) { return SelectEvery(std::move(input), 0, 0); }

}  // namespace headrace
