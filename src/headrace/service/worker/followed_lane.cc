#include "headrace/service/worker/followed_lane.h"

#include <algorithm>
#include <utility>

#include "headrace/pipeline/effect.h"

namespace headrace::service {
namespace {

// Removes it in constant time. `place` is where each subscription is in the list.
void Unlist(std::vector<Subscription*>& list, size_t Subscription::* place,
            const Subscription& one) {
  list.back()->*place = one.*place;
  list[one.*place] = list.back();
  list.pop_back();
}

}  // namespace

void FollowedLane::Add(Subscription& subscription, const v1::Open& reader,
                       const v1::Follow::Settings& settings) {
  subscription.lane = this;
  subscription.floor = subscription.reported = subscription.low = settings.start();
  subscription.differs = !cache_.Begin(settings.start(), settings.position());
  subscription.place = subscriptions_.size();
  subscriptions_.push_back(&subscription);
  ++lows_[subscription.low];
  has_rank_.resize(std::max<size_t>(has_rank_.size(), reader.rank() + 1));
  if (!has_rank_[reader.rank()]) ++ranks_seen_;
  has_rank_[reader.rank()] = true;
  ranks_ = std::max(ranks_, reader.ranks());
}

void FollowedLane::Remove(Subscription& subscription) {
  SetWake(subscription, 0);
  SetLow(subscription, std::nullopt);
  Unlist(subscriptions_, &Subscription::place, subscription);
  cache_.Withdraw(subscription.reader->link);
  tracing_ -= subscription.traces ? 1 : 0;
  subscription.reader->late -= subscription.is_late ? 1 : 0;
}

void FollowedLane::Configure(Subscription& subscription, const v1::Follow::Settings& settings) {
  tracing_ -= std::exchange(subscription.traces, settings.trace()) ? 1 : 0;
  tracing_ += subscription.traces ? 1 : 0;
  subscription.eager = settings.eager() || settings.trace();
  Review(subscription);
}

std::vector<LinkId> FollowedLane::TracingLinks() const {
  std::vector<LinkId> links;
  for (size_t i = 0; links.size() < tracing_; ++i) {
    if (subscriptions_[i]->traces) links.push_back(subscriptions_[i]->reader->link);
  }
  return links;
}

Status FollowedLane::Want(Subscription& subscription, uint64_t index, uint64_t ticket) {
  if (index < subscription.floor) return InvalidArgument("a batch is below the floor");
  if (index > kLengthMax) return InvalidArgument("a lane has no batch ", index);
  const LaneCache::Request request{subscription.reader->link, ticket};
  if (subscription.differs) {
    cache_.Refuse(request, index);
    return {};
  }
  cache_.Want(index, request);
  if (index >= subscription.reported) SetBounds(subscription, 0, index + 1, 0, 0);
  return {};
}

void FollowedLane::SetBounds(Subscription& subscription, uint64_t floor, uint64_t need,
                             uint64_t due, uint64_t through) {
  subscription.floor = std::max(subscription.floor, floor);
  subscription.need = std::max(subscription.need, need);
  subscription.due = std::max({subscription.due, due, need});
  subscription.through = std::max({subscription.through, through, subscription.due});
  SetLow(subscription, std::min(subscription.floor, subscription.reported));
  cache_.Ask(subscription.reported, subscription.low, subscription.need, subscription.through);
  Review(subscription);
}

void FollowedLane::SetLow(Subscription& subscription, std::optional<uint64_t> low) {
  if (low == subscription.low) return;
  if (const auto count = lows_.find(subscription.low); --count->second == 0) lows_.erase(count);
  if (low) ++lows_[subscription.low = *low];
}

std::pair<uint64_t, bool> FollowedLane::Reportable(const Subscription& subscription) const {
  const uint64_t reported = subscription.reported;
  if (subscription.told_end || subscription.differs) return {reported, !subscription.told_end};
  const uint64_t end = cache_.end() ? cache_.end()->index : UINT64_MAX;
  const uint64_t index =
      std::max(reported, std::min({cache_.LogAt(reported).known(), subscription.through, end}));
  return {index, index >= end};
}

void FollowedLane::Review(Subscription& subscription) {
  Subscriber& reader = *subscription.reader;
  const auto [index, ends] = Reportable(subscription);
  const uint64_t goal = is_short_of_room_ ? subscription.need : subscription.due;
  const bool is_open = !ends && !subscription.told_end;
  const bool has_news = ends || index > subscription.reported;
  const bool is_late = is_open && !subscription.eager && index < goal;
  reader.late -= std::exchange(subscription.is_late, is_late) ? 1 : 0;
  reader.late += is_late ? 1 : 0;
  if (is_late) return SetWake(subscription, goal);

  SetWake(subscription, is_open && !has_news && index < subscription.through ? index + 1 : 0);
  if (has_news && !std::exchange(subscription.is_listed, true))
    reader.news.push_back(subscription.id);
  reader.has_eager_news |= has_news && subscription.eager;
  reader.has_due_news |= has_news && subscription.reported < goal;
  if (reader.IsOwedReport() && !std::exchange(reader.is_queued, true)) owed_.push_back(reader.link);
}

void FollowedLane::SetWake(Subscription& subscription, uint64_t index) {
  if (subscription.wake_at == index) return;
  if (subscription.wake_at != 0) {
    const auto list = waking_.find(subscription.wake_at);
    Unlist(list->second, &Subscription::wake_place, subscription);
    if (list->second.empty()) waking_.erase(list);
  }
  subscription.wake_at = index;
  if (index == 0) return;
  std::vector<Subscription*>& list = waking_[index];
  subscription.wake_place = list.size();
  list.push_back(&subscription);
}

void FollowedLane::Wake(uint64_t first, uint64_t last) {
  std::vector<Subscription*> woken;
  for (auto list = waking_.lower_bound(first); list != waking_.end() && list->first <= last;) {
    woken.insert(woken.end(), list->second.begin(), list->second.end());
    list = waking_.erase(list);
  }
  for (Subscription* subscription : woken) {
    subscription->wake_at = 0;
    Review(*subscription);
  }
}

void FollowedLane::Report(Subscription& subscription, v1::LaneReport& report) {
  const auto [index, ends] = Reportable(subscription);
  if (const uint64_t first = subscription.reported; index > first) {
    const std::string_view records = cache_.LogAt(first).Records(first, index);
    for (uint64_t number : {subscription.id, first, uint64_t{records.size()}}) {
      report.add_lanes(number);
    }
    report.mutable_records()->append(records);
    report.set_batches(report.batches() + index - first);
    report.set_compute_ns(report.compute_ns() + (index - first) * batch_ns_);
    subscription.reported = index;
    SetLow(subscription, std::min(subscription.floor, index));
  }
  if (ends) {
    subscription.told_end = true;
    v1::LaneReport::End& end = *report.add_ends();
    end.set_id(subscription.id);
    end.set_index(index);
    const uint64_t last = subscription.differs ? index - 1 : cache_.end()->index;
    Status status = subscription.differs ? Status() : cache_.end()->status;
    if (status.ok() && last != index) status = ReplayDiffers(ref_.lane(), last);
    if (!status.ok()) *end.mutable_fault() = ToFault(status);
  }
  if (std::exchange(subscription.told_skips, skips_version_) != skips_version_) {
    v1::Skips& skips = *report.add_skips() = skips_;
    skips.mutable_errors()->DeleteSubrange(
        0, std::exchange(subscription.told_errors, skips_.errors_size()));
  }
  subscription.is_listed = false;
  Review(subscription);
}

void FollowedLane::NoteSkips(const LaneResult& result) {
  const std::vector<Skips::Count>& counts = result.skips.counts;
  if (counts.empty()) return;
  *skips_.mutable_lane() = ref_;
  for (int i = 0; std::cmp_less(i, counts.size()); ++i) {
    v1::Skips::Counts& count =
        i < skips_.stages_size() ? *skips_.mutable_stages(i) : *skips_.add_stages();
    count.set_seen(std::max(count.seen(), counts[i].seen));
    count.set_skipped(std::max(count.skipped(), counts[i].skipped));
  }
  if (result.end && result.end->ok()) skips_.set_ended(true);
  for (const std::string& error : result.skips.errors) {
    const bool has_room = std::cmp_less(skips_.errors_size(), Flaws::kMessagesMax);
    if (has_room && std::ranges::count(skips_.errors(), error) == 0) skips_.add_errors(error);
  }
  ++skips_version_;
}

void FollowedLane::Add(LaneResult result) {
  NoteSkips(result);
  uint64_t nanoseconds = 0;
  for (const LaneResult::Batch& batch : result.batches) nanoseconds += batch.compute_ns;
  if (!result.batches.empty()) batch_ns_ = nanoseconds / result.batches.size();
  const uint64_t first = result.first;
  cache_.Add(std::move(result));
  Wake(first + 1, cache_.end() ? UINT64_MAX : cache_.LogAt(first).known());
}

void FollowedLane::Trim() {
  if (lows_.empty()) return;
  cache_.EvictForRoom(Low());
  cache_.ForgetBelow(HasAllRanks() ? Low() : Low() - std::min(Low(), slack_));
}

void FollowedLane::TrimGaps() {
  if (lows_.empty() || cache_.span() <= slack_) return;
  std::vector<Subscription*> sorted = subscriptions_;
  std::ranges::sort(sorted, {}, &Subscription::low);
  uint64_t reach = sorted[0]->low;
  for (const Subscription* subscription : sorted) {
    if (subscription->low > reach && subscription->low - reach > slack_) {
      cache_.ForgetBetween(reach, subscription->low);
    }
    reach = std::max({reach, subscription->reported, subscription->through});
  }
  cache_.ForgetBetween(reach, UINT64_MAX);
}

std::optional<LaneWork> FollowedLane::NextWork(bool& lacks_room) {
  if (lows_.empty()) return std::nullopt;
  std::optional<LaneWork> work = cache_.NextWork(Low(), lacks_room);
  if (lacks_room && !std::exchange(is_short_of_room_, true)) Wake(0, UINT64_MAX);
  if (!lacks_room && !budget_.IsHalfFull()) is_short_of_room_ = false;
  return work;
}

}  // namespace headrace::service
