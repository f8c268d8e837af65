// shard: every nth sample of the whole dataset or, with a count of zero, the shard point.
#include <algorithm>

#include "headrace/pipeline/cursors.h"
#include "headrace/pipeline/registry.h"

namespace headrace {
namespace {

constexpr uint64_t kShardsMax = uint64_t{1} << 32;

Status CheckShard(const v1::Stage& stage) {
  if (stage.shard().count() == 0) return {};
  HR_RETURN_IF_ERROR(CheckRange("count", stage.shard().count(), 1, kShardsMax));
  return CheckRange("index", stage.shard().index(), 0, stage.shard().count() - 1);
}

Effect ShardEffect(const v1::Stage& stage) {
  if (stage.shard().count() == 0) return effect::ShardPoint{};
  return effect::Stride{};
}

StatusOr<uint64_t> ShardLength(const v1::Stage& stage, uint64_t length) {
  if (length == kEndless) return length;
  return DivideUp(length - std::min(length, stage.shard().index()), stage.shard().count());
}

Place FindInShard(const PlannedStage& planned, Place place, uint64_t /*seed*/, uint64_t /*epoch*/) {
  return {planned.stage.shard().index() + place.index * planned.stage.shard().count(), place.pass};
}

StatusOr<CursorFactory> MakeShard(CursorFactory input, StageSetup& setup) {
  return SelectEvery(std::move(input), setup.stage.shard().index(), setup.stage.shard().count());
}

const bool kShardRegistered =
    RegisterStage(v1::Stage::kShard, {
                                         .name = "shard",
                                         .check = CheckShard,
                                         .effect = ShardEffect,
                                         .random_access = RandomAccess{ShardLength, FindInShard},
                                         .cursor = MakeShard,
                                     });

}  // namespace
}  // namespace headrace
