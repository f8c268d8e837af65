// take and skip: a range of the whole dataset.
#include <algorithm>

#include "headrace/pipeline/cursors.h"
#include "headrace/pipeline/registry.h"

namespace headrace {
namespace {

effect::Slice SliceOf(const v1::Stage& stage) {
  return {stage.skip(), stage.has_take() ? stage.take() : kEndless};
}

StatusOr<uint64_t> SliceLength(const v1::Stage& stage, uint64_t length) {
  if (length != kEndless) length -= std::min(length, stage.skip());
  return std::min(length, SliceOf(stage).take);
}

Place FindInSlice(const PlannedStage& planned, Place place, uint64_t /*seed*/, uint64_t /*epoch*/) {
  return {planned.stage.skip() + place.index, place.pass};
}

StatusOr<CursorFactory> MakeSlice(CursorFactory input, StageSetup& setup) {
  return SliceLane(std::move(input), setup.stage.skip(), SliceOf(setup.stage).take);
}

StageKind SliceKind(const char* name) {
  return {.name = name,
          .check = NoCheck,
          .effect = [](const v1::Stage& stage) -> Effect { return SliceOf(stage); },
          .random_access = RandomAccess{SliceLength, FindInSlice},
          .cursor = MakeSlice};
}

const bool kTakeRegistered = RegisterStage(v1::Stage::kTake, SliceKind("take"));
const bool kSkipRegistered = RegisterStage(v1::Stage::kSkip, SliceKind("skip"));

}  // namespace
}  // namespace headrace
