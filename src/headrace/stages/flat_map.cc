// flat_map: replaces each sample with the samples that a host function yields for it.
#include "headrace/pipeline/cursors.h"
#include "headrace/pipeline/expansion.h"
#include "headrace/pipeline/registry.h"

namespace headrace {
namespace {

class FlatMapCursor final : public StageCursor {
 public:
  FlatMapCursor(CursorPtr input, const std::shared_ptr<const Function>& function,
                const Describer* describer, uint64_t id)
      : StageCursor(std::move(input)), expander_{*function, *describer, id} {}

  Status Read(size_t count, Samples& out, const Context& context) override {
    const size_t goal = out.size() + count;
    while (out.size() < goal) {
      if (!expansion_) HR_RETURN_IF_ERROR(ReadInput(context));
      if (current_.empty()) break;
      Sample& sample = current_[0];
      HR_RETURN_IF_ERROR(Attempt(sample, context, [&]() -> Status {
        if (!expansion_) HR_RETURN_IF_ERROR(Expand(0, context));
        return expansion_->Read(goal - out.size(), out, context);
      }));
      if (out.size() < goal) expansion_ = nullptr;
      if (!sample.fault.ok()) out.push_back(std::move(sample));
    }
    return {};
  }

  // The outputs taken from the current sample, and the input's position before that sample.
  void Save(Position& position) const override {
    position.push_back(expansion_ ? expansion_->taken() : 0);
    if (!expansion_) return input().Save(position);
    position.insert(position.end(), before_input_.begin(), before_input_.end());
  }

  Status Restore(PositionReader& position, const Context& context) override {
    const uint64_t taken = position.Next();
    HR_RETURN_IF_ERROR(input().Restore(position, context));
    if (taken == 0) return {};
    HR_RETURN_IF_ERROR(ReadInput(context));
    if (current_.empty()) return InvalidArgument("the position does not fit flat_map's input");
    HR_RETURN_IF_ERROR(current_[0].fault);
    return Expand(taken, context);
  }

 private:
  Status ReadInput(const Context& context) {
    before_input_.clear();
    input().Save(before_input_);
    current_.clear();
    return input().Read(1, current_, context);
  }

  Status Expand(uint64_t offset, const Context& context) {
    HR_ASSIGN_OR_RETURN(expansion_, Expansion::Start(expander_, current_[0], offset, context));
    return {};
  }

  Expander expander_;
  Position before_input_;
  Samples current_;  // One, or none at the end.
  std::unique_ptr<Expansion> expansion_;
};

StatusOr<CursorFactory> MakeFlatMap(CursorFactory input, StageSetup& setup) {
  HR_ASSIGN_OR_RETURN(auto function, setup.FunctionAt(setup.stage.flat_map()));
  setup.label = function->Name();
  return WrapCursor<FlatMapCursor>(std::move(input), function, &setup.describer, setup.id);
}

const bool kFlatMapRegistered = RegisterStage(
    v1::Stage::kFlatMap, {
                             .name = "flat_map",
                             .check = NoCheck,
                             .effect = [](const v1::Stage&) -> Effect { return effect::Expand{}; },
                             .random_access = std::nullopt,
                             .cursor = MakeFlatMap,
                         });

}  // namespace
}  // namespace headrace
