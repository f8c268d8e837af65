#include "headrace/service/worker/lane_table.h"

#include <algorithm>

#include "headrace/pipeline/plan.h"

namespace headrace::service {
namespace {

// A lane's log is shared by ranks that are this many batches apart, and this many steps more.
constexpr uint64_t kSlackBatches = 1024;
constexpr uint64_t kSlackSteps = 128;
// How long a finished lane is kept for the ranks that have yet to ask for it.
constexpr uint64_t kIdleTicks = 200;
// At each tick, one reader in this many is told what there is, although some of its lanes are late.
// So a reader can name the lane that is slow or stuck. Each such report causes further messages.
constexpr size_t kOverdueTicks = 8;
constexpr size_t kOverduePerTickMax = 8;
constexpr size_t kReplyBytesMax = 1 << 20;

// Calls `apply` with a subscription and the other numbers, for each `size` of `numbers`.
template <typename Apply>
Status ForEachGroup(Subscriber& subscriber,
                    const google::protobuf::RepeatedField<uint64_t>& numbers, int size,
                    Apply apply) {
  if (numbers.size() % size != 0) return InvalidArgument("a lane's numbers are incomplete");
  for (int i = 0; i < numbers.size(); i += size) {
    const auto found = subscriber.subscriptions.find(numbers[i]);
    if (found == subscriber.subscriptions.end()) return InvalidArgument("a lane is not followed");
    HR_RETURN_IF_ERROR(apply(found->second, numbers.data() + i + 1));
  }
  return {};
}

}  // namespace

LaneTable::~LaneTable() {
  while (!lanes_.empty()) Close(lanes_.begin()->first);
}

LaneTable::LanePtr LaneTable::Find(const v1::LaneRef& ref) const {
  const auto found = lanes_.find(KeyOf(ref));
  return found == lanes_.end() ? nullptr : found->second.lane;
}

Status LaneTable::Follow(LinkId link, const v1::Open& reader, const v1::Follow& follow,
                         uint32_t lanes) {
  Subscriber& subscriber = subscribers_[link];
  subscriber.link = link;
  for (uint64_t id : follow.dropped()) {
    if (auto node = subscriber.subscriptions.extract(id)) Unsubscribe(node.mapped());
  }
  for (const v1::Follow::Settings& settings : follow.settings()) {
    HR_RETURN_IF_ERROR(Configure(subscriber, reader, settings, lanes));
  }
  const auto want = [&](Subscription& one, const uint64_t* numbers) {
    Touch(*one.lane);
    return one.lane->Want(one, numbers[0], numbers[1]);
  };
  const auto bound = [&](Subscription& one, const uint64_t* numbers) {
    Touch(*one.lane);
    // See WorkerService::CountRanks.
    if (!reader.peer_key().empty()) one.lane->ExpectRanks(reader.ranks());
    one.lane->SetBounds(one, numbers[0], numbers[1], numbers[2], numbers[3]);
    return Status();
  };
  const auto discard = [](Subscription& one, const uint64_t* numbers) {
    if (one.lane->subscriptions().size() == 1) one.lane->cache().Evict(numbers[0], numbers[1]);
    return Status();
  };
  HR_RETURN_IF_ERROR(ForEachGroup(subscriber, follow.wanted(), 3, want));
  HR_RETURN_IF_ERROR(ForEachGroup(subscriber, follow.bounds(), 5, bound));
  if (!std::exchange(subscriber.is_queued, true)) owed_.push_back(link);
  return ForEachGroup(subscriber, follow.discarded(), 3, discard);
}

Status LaneTable::Configure(Subscriber& subscriber, const v1::Open& reader,
                            const v1::Follow::Settings& settings, uint32_t lanes) {
  if (settings.has_start() == subscriber.subscriptions.contains(settings.id())) {
    return InvalidArgument(settings.has_start() ? "a lane is followed twice"
                                                : "a lane is not followed");
  }
  if (settings.start() > kLengthMax)
    return InvalidArgument("a lane has no batch ", settings.start());
  if (reader.rank() >= kWorldSizeMax) return InvalidArgument("the rank is out of range");
  Subscription& subscription = subscriber.subscriptions[settings.id()];
  if (settings.has_start()) {
    const LaneKey key = KeyOf(settings.lane());
    const LanePtr old = Find(settings.lane());
    if (old && old->subscriptions().empty() &&
        !old->cache().Begin(settings.start(), settings.position())) {
      Close(key);
    }
    LanePtr& lane = lanes_[key].lane;
    const uint64_t slack = kSlackBatches + kSlackSteps * reader.ranks() / std::max(1U, lanes);
    if (!lane) lane = std::make_shared<FollowedLane>(settings.lane(), budget_, slack, owed_);
    subscription = {.reader = &subscriber, .id = settings.id()};
    lane->Add(subscription, reader, settings);
  }
  subscription.lane->Configure(subscription, settings);
  Touch(*subscription.lane);
  return {};
}

void LaneTable::Unsubscribe(Subscription& subscription) {
  FollowedLane& lane = *subscription.lane;
  lane.Remove(subscription);
  if (!lane.subscriptions().empty()) return Touch(lane);
  const LaneKey key = KeyOf(lane.ref());
  Entry& entry = lanes_.at(key);
  if (!lane.AwaitsRanks() || entry.reserved) return Close(key);
  entry.idle_until = ticks_ + kIdleTicks;
  if (!std::exchange(entry.is_idle, true)) idle_.push_back(key);
}

void LaneTable::Close(const LaneKey& key) {
  const auto entry = lanes_.find(key);
  budget_.used -= entry->second.reserved.value_or(0);
  lanes_.erase(entry);
}

void LaneTable::CloseIdle() {
  for (; !idle_.empty(); idle_.pop_front()) {
    const auto entry = lanes_.find(idle_.front());
    if (entry == lanes_.end()) continue;
    const bool is_idle = entry->second.lane->subscriptions().empty();
    if (is_idle && budget_.HasRoom() && ticks_ < entry->second.idle_until) return;
    entry->second.is_idle = false;
    if (is_idle) Close(idle_.front());
  }
}

void LaneTable::Withdraw(LinkId link) {
  auto node = subscribers_.extract(link);
  if (!node) return;
  for (auto& [id, subscription] : node.mapped().subscriptions) Unsubscribe(subscription);
}

void LaneTable::Touch(const FollowedLane& lane) {
  const LaneKey key = KeyOf(lane.ref());
  if (!std::exchange(lanes_.at(key).is_changed, true)) changed_.push_back(key);
}

void LaneTable::Add(const FollowedLane& lane, LaneResult result) {
  Entry& entry = lanes_.at(KeyOf(lane.ref()));
  budget_.used -= std::exchange(entry.reserved, std::nullopt).value_or(0);
  uint64_t nanoseconds = 0;
  for (const LaneResult::Batch& batch : result.batches) {
    batch_bytes_ = std::max(batch.output.value.ByteSize(), batch_bytes_ - batch_bytes_ / 32);
    nanoseconds += batch.compute_ns;
  }
  longest_task_ns_ = std::max(longest_task_ns_, nanoseconds);
  entry.lane->Add(std::move(result));
  Touch(lane);
}

void LaneTable::OnTick() {
  ++ticks_;
  for (const auto& [key, entry] : lanes_) entry.lane->TrimGaps();
  auto next = subscribers_.upper_bound(last_overdue_);
  const size_t count =
      std::min<size_t>(kOverduePerTickMax, DivideUp(subscribers_.size(), kOverdueTicks));
  for (size_t i = 0; i < count; ++i, ++next) {
    if (next == subscribers_.end()) next = subscribers_.begin();
    last_overdue_ = next->first;
    if (next->second.late > 0) overdue_.push_back(next->first);
  }
}

std::vector<LaneTable::Work> LaneTable::Serve(Effects& effects) {
  std::vector<Work> work;
  CloseIdle();
  const std::vector<LaneKey> changed = std::exchange(changed_, {});
  for (const LaneKey& key : changed) {
    const auto entry = lanes_.find(key);
    if (entry == lanes_.end()) continue;
    entry->second.is_changed = false;
    ServeLane(key, entry->second, work);
  }
  for (size_t left = waiting_for_room_.size(); left > 0 && budget_.HasRoom(); --left) {
    const auto entry = lanes_.find(waiting_for_room_.front());
    waiting_for_room_.pop_front();
    if (entry == lanes_.end()) continue;
    entry->second.waits_for_room = false;
    ServeLane(entry->first, entry->second, work);
  }
  for (auto& [link, replies] : std::exchange(replies_, {})) {
    for (Reply& reply : replies) effects.Send(link) = std::move(reply.packet);
  }
  for (LinkId link : std::exchange(overdue_, {})) {
    const auto found = subscribers_.find(link);
    if (found != subscribers_.end()) Report(found->second, /*all=*/true, effects);
  }
  for (LinkId link : std::exchange(owed_, {})) {
    const auto found = subscribers_.find(link);
    if (found == subscribers_.end()) continue;
    if (found->second.IsOwedReport()) Report(found->second, /*all=*/false, effects);
    found->second.is_queued = false;
  }
  return work;
}

void LaneTable::ServeLane(const LaneKey& key, Entry& entry, std::vector<Work>& work) {
  FollowedLane& lane = *entry.lane;
  for (LaneCache::Delivery& delivery : lane.cache().TakeDeliveries()) Deliver(std::move(delivery));
  lane.Trim();
  if (entry.reserved) return;
  bool lacks_room = false;
  std::optional<LaneWork> next = lane.NextWork(lacks_room);
  if (lacks_room && !std::exchange(entry.waits_for_room, true)) waiting_for_room_.push_back(key);
  if (!next) return;
  // Otherwise thousands of lanes could each begin a batch while there is room for one.
  entry.reserved = batch_bytes_;
  budget_.used += batch_bytes_;
  work.push_back({entry.lane, *std::move(next)});
}

// A reply has one fault, for the tickets after its last batch.
void LaneTable::Deliver(LaneCache::Delivery delivery) {
  std::vector<Reply>& replies = replies_[delivery.request.link];
  if (replies.empty() || replies.back().bytes >= kReplyBytesMax) replies.emplace_back();
  Reply& reply = replies.back();
  if (delivery.batch.ok()) {
    reply.bytes += delivery.batch->output.value.ByteSize();
    return AddBatch(reply.packet, delivery.request.ticket, *delivery.batch);
  }
  reply.packet.header.mutable_batches()->add_tickets(delivery.request.ticket);
  *reply.packet.header.mutable_batches()->mutable_fault() = ToFault(delivery.batch.status());
  reply.bytes = kReplyBytesMax;
}

void LaneTable::Report(Subscriber& subscriber, bool all, Effects& effects) {
  v1::LaneReport report;
  subscriber.has_due_news = subscriber.has_eager_news = false;
  const std::vector<uint64_t> news = std::exchange(subscriber.news, {});
  if (all) {
    for (auto& [id, one] : subscriber.subscriptions) {
      if (one.is_late || one.is_listed) one.lane->Report(one, report);
    }
  } else {
    for (uint64_t id : news) {
      const auto found = subscriber.subscriptions.find(id);
      if (found != subscriber.subscriptions.end())
        found->second.lane->Report(found->second, report);
    }
  }
  if (report.lanes().empty() && report.ends().empty() && report.skips().empty()) return;
  report.set_batch_bytes(batch_bytes_);
  report.set_longest_task_ns(longest_task_ns_);
  *effects.Send(subscriber.link).header.mutable_lane_report() = std::move(report);
}

}  // namespace headrace::service
