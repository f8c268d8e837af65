#include "headrace/service/worker/lane_desk.h"

#include <algorithm>
#include <utility>

namespace headrace::service {

Status LaneDesk::Follow(LinkId link, const v1::Open& reader, const v1::Follow& follow) {
  if (!bench_.runner->program().plan().HasLane(follow.lane().lane())) {
    return InvalidArgument("the job has no lane ", follow.lane().lane());
  }
  LanePtr& lane = lanes_[KeyOf(follow.lane())];
  if (!lane) lane = Open(follow.lane());
  HR_RETURN_IF_ERROR(lane->cache.Follow(link, reader, follow));
  if (lane->pieces) {
    HR_RETURN_IF_ERROR(lane->pieces->Add(follow.pieces(), follow.ranges_before()));
    if (follow.ranges_before() == 0) lane->told_reached = 0;  // The follower is new.
  }
  Serve(lane);
  return {};
}

// Here and in Compute: a lane that still exists belongs to a desk that does.
LaneDesk::LanePtr LaneDesk::Open(const v1::LaneRef& ref) {
  auto lane = std::make_shared<ServedLane>(ref, bench_.shop.budget);
  lane->runner = bench_.Make<LaneRunner>(bench_.runner, ref);
  if (!bench_.runner->program().plan().on_demand) return lane;
  const auto on_hunger = [this, &board = bench_.shop.board, weak = std::weak_ptr(lane)] {
    board.Post([this, weak] {
      if (const LanePtr hungry = weak.lock()) TellHunger(*hungry);
    });
  };
  lane->pieces = std::make_shared<PieceQueue>(bench_.shop.patience, on_hunger);
  return lane;
}

void LaneDesk::Unfollow(LinkId link, const LaneKey& key) {
  const auto lane = lanes_.find(key);
  if (lane == lanes_.end()) return;
  lane->second->cache.Unfollow(link);
  lane->second->told_skips.erase(link);
  if (!lane->second->cache.followed()) lanes_.erase(lane);
}

void LaneDesk::Withdraw(LinkId link) {
  for (auto lane = lanes_.begin(); lane != lanes_.end();) Unfollow(link, lane++->first);
}

void LaneDesk::OnTick() {
  for (const auto& [key, lane] : lanes_) Serve(lane);
}

void LaneDesk::TellHunger(ServedLane& lane) {
  const uint64_t reached = lane.pieces->reached();
  if (std::exchange(lane.told_reached, reached) == reached) return;
  v1::Header header;
  *header.mutable_hunger()->mutable_lane() = lane.ref;
  header.mutable_hunger()->set_reached(reached);
  for (LinkId link : lane.cache.Followers(/*tracing_only=*/false)) {
    bench_.shop.board.Send(link, header);
  }
}

void LaneDesk::NoteSkips(ServedLane& lane, const LaneResult& result) {
  const std::vector<Skips::Tally>& tallies = result.skips.tallies;
  if (tallies.empty()) return;
  v1::Skips& skips = lane.skips;
  *skips.mutable_lane() = lane.ref;
  for (int i = 0; std::cmp_less(i, tallies.size()); ++i) {
    v1::Skips::Tally& tally =
        i < skips.tallies_size() ? *skips.mutable_tallies(i) : *skips.add_tallies();
    tally.set_seen(std::max(tally.seen(), tallies[i].seen));
    tally.set_skipped(std::max(tally.skipped(), tallies[i].skipped));
  }
  if (result.end && result.end->ok()) skips.set_ended(true);
  for (const std::string& error : result.skips.errors) {
    if (std::ranges::count(skips.errors(), error) == 0) skips.add_errors(error);
  }
  lane.told_skips.clear();
}

// This goes ahead of the lane's progress, so a reader that has seen a lane end has its last
// tallies.
void LaneDesk::TellSkips(ServedLane& lane) {
  for (LinkId link : lane.cache.Followers(/*tracing_only=*/false)) {
    if (!lane.told_skips.insert(link).second) continue;
    v1::Header header;
    *header.mutable_skips() = lane.skips;
    bench_.shop.board.Send(link, std::move(header));
  }
}

void LaneDesk::Serve(const LanePtr& lane) {
  if (lane->skips.has_lane()) TellSkips(*lane);
  if (lane->pieces) TellHunger(*lane);
  Effects effects;
  std::optional<LaneWork> work = lane->cache.Serve(effects);
  while (work && bench_.shares) {
    std::optional<LaneResult> known = Recall(*lane, *work);
    if (!known) break;
    lane->cache.Add(*std::move(known));
    work = lane->cache.Serve(effects);
  }
  bench_.shop.board.Apply(effects);
  if (work && !lane->busy && !(lane->pieces && lane->pieces->starving())) {
    Compute(lane, *std::move(work));
  }
}

void LaneDesk::Compute(const LanePtr& lane, LaneWork work) {
  lane->busy = true;
  v1::Trace request;
  *request.mutable_lane() = lane->ref;
  // The batches may go to any reader, so they are not made in one reader's shared memory.
  bench_.Run([this, &shop = bench_.shop, weak = std::weak_ptr(lane), runner = lane->runner,
              pieces = lane->pieces, stop = lane->stop.get_token(), work = std::move(work),
              tracing = lane->cache.Followers(/*tracing_only=*/true), request = std::move(request),
              give_way = bench_.GiveWay()] {
    LaneResult result;
    shop.tracer.Run(tracing, request, {.stop = stop, .pieces = pieces.get(), .give_way = give_way},
                    [&](const Task& task) { result = runner->Run(work, task); });
    shop.board.Post([this, weak, result = std::move(result)]() mutable {
      const LanePtr served = weak.lock();
      if (!served) return;
      served->busy = false;
      if (bench_.shares) Remember(*served, result);
      NoteSkips(*served, result);
      served->cache.Add(std::move(result));
      Serve(served);
    });
  });
}

std::optional<LaneResult> LaneDesk::Recall(const ServedLane& lane, const LaneWork& work) const {
  LaneResult result{.first = work.first};
  BatchCache::Key key{bench_.number, KeyOf(lane.ref), work.first};
  for (size_t bytes = 0; result.batches.size() < work.count_max && bytes <= work.bytes_max;) {
    const BatchCache::Entry* entry = bench_.shop.cache.Find(key);
    if (entry && !*entry) result.end = Status();
    if (!entry || !*entry) break;
    bytes += result.batches.emplace_back(**entry).output.value.ByteSize();
    ++key.index;
  }
  if (result.batches.empty() && !result.end) return std::nullopt;
  return result;
}

void LaneDesk::Remember(const ServedLane& lane, const LaneResult& result) {
  BatchCache::Key key{bench_.number, KeyOf(lane.ref), result.first};
  for (const LaneResult::Batch& batch : result.batches) {
    bench_.shop.cache.Add(key, batch);
    ++key.index;
  }
  if (result.end && result.end->ok()) bench_.shop.cache.Add(key, std::nullopt);
}

}  // namespace headrace::service
