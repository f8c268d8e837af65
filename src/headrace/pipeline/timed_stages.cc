#include "headrace/pipeline/timed_stages.h"

#include <algorithm>

#include "headrace/io/utf8.h"

namespace headrace {
namespace {

// A mix may have thousands. The rest share one name.
constexpr size_t kTimedStagesMax = 128;

class TimedIndexed final : public Indexed {
 public:
  TimedIndexed(IndexedPtr stage, StageNumber number) : stage_(std::move(stage)), number_(number) {}

  StatusOr<Samples> Get(std::vector<Place> places, const Context& context) const override {
    const InStage timed(number_);
    return stage_->Get(std::move(places), context);
  }
  bool HasRows() const override { return stage_->HasRows(); }
  StatusOr<RowRefs> GetRows(std::vector<Place> places, const Context& context) const override {
    const InStage timed(number_);
    return stage_->GetRows(std::move(places), context);
  }

 private:
  IndexedPtr stage_;
  StageNumber number_;
};

class TimedCursor final : public Cursor {
 public:
  TimedCursor(CursorPtr stage, StageNumber number) : stage_(std::move(stage)), number_(number) {}

  Status Read(size_t count, Samples& out, const Context& context) override {
    const InStage timed(number_);
    return stage_->Read(count, out, context);
  }
  bool HasRows() const override { return stage_->HasRows(); }
  Status ReadRows(size_t count, RowRefs& out, const Context& context) override {
    const InStage timed(number_);
    return stage_->ReadRows(count, out, context);
  }
  void Mark(LaneMarks& marks) const override { stage_->Mark(marks); }
  void FindReach(Reach& reach) const override { stage_->FindReach(reach); }
  void Save(Position& position) const override { stage_->Save(position); }
  Status Restore(PositionReader& position, const Context& context) override {
    const InStage timed(number_);
    return stage_->Restore(position, context);
  }

 private:
  CursorPtr stage_;
  StageNumber number_;
};

}  // namespace

StageNumber StageTimer::Number(const std::string& name) {
  if (names_.size() < kTimedStagesMax) {
    const std::string text = MendUtf8(name);
    std::string unique = text;
    for (int n = 2; std::ranges::count(names_, unique) > 0; ++n) {
      unique = absl::StrCat(text, " #", n);
    }
    names_.push_back(std::move(unique));
  } else {
    names_.resize(kTimedStagesMax + 1, "further stages");
  }
  return static_cast<StageNumber>(names_.size() - 1);
}

IndexedPtr StageTimer::Add(const std::string& name, IndexedPtr stage) {
  if (name.empty()) return stage;
  return std::make_shared<TimedIndexed>(std::move(stage), Number(name));
}

CursorFactory StageTimer::Add(const std::string& name, CursorFactory stage) {
  if (name.empty()) return stage;
  return [stage = std::move(stage), number = Number(name)](uint32_t lane, uint64_t pass) {
    return std::make_unique<TimedCursor>(stage(lane, pass), number);
  };
}

std::vector<std::string> StageTimer::Finish() && {
  names_.emplace_back("output");
  return std::move(names_);
}

}  // namespace headrace
