#include "headrace/compat/tf_data/gateway/supply.h"

#include <algorithm>
#include <set>

namespace headrace::compat::tf_data {
namespace {

// A post computes ahead up to this, but each lane may always hold what one Take needs.
constexpr size_t kAheadBytesMax = 16 << 20;

}  // namespace

void Supply::Lane::Halt(Mark::Kind why) {
  budget.used -= std::exchange(bytes, 0);
  ready.clear();
  runner = nullptr;
  asked = granted = 0;
  state = why;
  told = false;
}

std::pair<Position, uint64_t> Supply::Lane::NextWanted() const {
  const uint64_t done = CountBefore(computed);
  if (done >= CountBefore(served)) return {computed, UINT64_MAX};
  const gateway::Range* next = nullptr;
  for (const gateway::Range& range : again) {
    const uint64_t first = CountBefore(range.position());
    if (first + range.count() <= done) continue;
    if (first <= done) return {computed, first + range.count() - done};
    if (!next || first < CountBefore(next->position())) next = &range;
  }
  if (!next) return {served, UINT64_MAX};
  return {service::ToPosition(next->position()), next->count()};
}

// Items come in the lane's order, so each range that has this one begins with it.
void Supply::Lane::Pass(const Item& item, std::vector<std::string>& trainers) {
  const uint64_t number = CountBefore(item.before);
  if (number >= CountBefore(served)) {
    served = item.after;
    first_move = std::max(first_move, Move::kMade);
    return;
  }
  for (gateway::Range& range : again) {
    if (CountBefore(range.position()) != number) continue;
    service::SetPosition(*range.mutable_position(), item.after);
    range.set_count(range.count() - 1);
    if (!range.trainer().empty()) trainers.push_back(range.trainer());
  }
  std::erase_if(again, [](const gateway::Range& range) { return range.count() == 0; });
}

Supply::Supply(service::Workshop& shop, const gateway::Orders::Opening& opening,
               std::vector<Element> constants, std::function<void()> on_change)
    : budget_(shop.budget),
      on_change_(std::move(on_change)),
      job_(shop, opening.job(), std::move(constants), on_change_),
      iteration_(opening.iteration()),
      width_(std::max(1U, opening.width())),
      group_(std::max(1U, opening.consumers())),
      reserved_max_(std::max<size_t>(2, kReservedMax / group_) * group_) {}

bool Supply::idle() const {
  return std::ranges::none_of(
      lanes_, [](const auto& entry) { return entry.second->state == Mark::RESERVED; });
}

void Supply::Obey(const gateway::Orders& orders) {
  std::set<int64_t> tenures;
  for (const gateway::Orders::Lane& order : orders.lanes()) {
    tenures.insert(order.tenure());
    std::unique_ptr<Lane>& lane = lanes_[order.tenure()];
    if (!lane) {
      lane = std::make_unique<Lane>(budget_);
      lane->number = order.number();
      lane->served = service::ToPosition(order.position());
      lane->again.assign(order.again().begin(), order.again().end());
      v1::LaneRef ref;
      ref.set_epoch(order.epoch());
      ref.set_lane(order.number() % width_);
      lane->runner = job_.OpenLane(ref, width_);
    }
    if (order.recalled() && lane->state == Mark::RESERVED) lane->Halt(Mark::RETURNED);
  }
  std::erase_if(lanes_, [&](const auto& entry) { return !tenures.contains(entry.first); });
}

std::optional<Supply::Group> Supply::Take() {
  auto next = lanes_.upper_bound(last_taken_);
  for (size_t tried = 0; tried < lanes_.size(); ++tried, ++next) {
    if (next == lanes_.end()) next = lanes_.begin();
    Lane& lane = *next->second;
    if ((unreserved_ ? lane.ready.size() : lane.granted) < group_) continue;
    last_taken_ = next->first;
    Group group;
    group.range.set_lane(lane.number);
    service::SetPosition(*group.range.mutable_position(), lane.ready.front().before);
    group.range.set_count(group_);
    for (size_t i = 0; i < group_; ++i) {
      Item& item = lane.ready.front();
      lane.bytes -= rpc::SizeOf(item.response);
      lane.budget.used -= rpc::SizeOf(item.response);
      lane.Pass(item, group.trainers);
      group.responses.push_back(std::move(item.response));
      group.after = std::move(item.after);
      lane.ready.pop_front();
    }
    lane.asked -= std::min(lane.asked, group_);
    lane.granted -= std::min(lane.granted, group_);
    lane.taken = true;
    CheckEnd(lane);
    return group;
  }
  return std::nullopt;
}

void Supply::Refill() {
  const std::optional<Status>& loaded = job_.loaded();
  if (!loaded) return;
  size_t bytes = 0;
  for (const auto& [tenure, lane] : lanes_) bytes += lane->bytes;
  const bool has_room = bytes < kAheadBytesMax && budget_.HasRoom();
  for (const auto& [tenure, lane] : lanes_) {
    if (lane->busy || lane->state != Mark::RESERVED) continue;
    const size_t wish = has_room ? std::max(kAheadPerLaneMax / 2, reserved_max_) : group_;
    if (!loaded->ok()) {
      Add(*lane, {.end = loaded});
    } else if (!lane->end && lane->ready.size() < wish) {
      if (!lane->rested || lane->first_move == Lane::Move::kKnown || unreserved_) Compute(*lane);
    } else if (!lane->rested &&
               (lane->end || CountBefore(lane->computed) >= CountBefore(lane->served) + group_)) {
      lane->rested = true;
      lane->told = false;
    }
  }
}

void Supply::Compute(Lane& lane) {
  lane.busy = true;
  const auto [from, count] = lane.NextWanted();
  lane.runner->Compute(from, std::min<uint64_t>(count, kAheadPerLaneMax / 2),
                       [this, &lane](Stretch stretch) {
                         lane.busy = false;
                         Add(lane, std::move(stretch));
                         on_change_();
                       });
}

void Supply::Add(Lane& lane, Stretch stretch) {
  for (Item& item : stretch.items) {
    lane.bytes += rpc::SizeOf(item.response);
    lane.budget.used += rpc::SizeOf(item.response);
    lane.ready.push_back(std::move(item));
  }
  lane.computed = std::move(stretch.next);
  lane.end = std::move(stretch.end);
  CheckEnd(lane);
}

void Supply::CheckEnd(Lane& lane) {
  if (!lane.end || lane.ready.size() >= group_) return;
  if (lane.end->ok() && !lane.again.empty()) {
    lane.end = DataError("a lane has ended sooner than before; its files may have changed");
  }
  failure_.Update(Final(*lane.end));
  lane.Halt(Mark::ENDED);
}

// Whole groups, so that a lane that moves keeps the elements of a round together.
size_t Supply::Reservable(const Lane& lane) const {
  return std::min(reserved_max_, lane.ready.size() / group_ * group_);
}

// A report costs as much as a small element, so it waits until a quarter is left, or one round in
// two. That gives the receipt time to come. All lanes share it.
bool Supply::HasNews() const {
  size_t asked = 0;
  size_t more = 0;
  for (const auto& [tenure, lane] : lanes_) {
    if (!lane->told || (lane->asked == 0 && Reservable(*lane) > 0)) return true;
    if (lane->first_move == Lane::Move::kMade) return true;
    asked += lane->asked;
    more += Reservable(*lane) - lane->asked;
  }
  return more > 0 && more >= (group_ == 1 ? 3 : 1) * asked;
}

void Supply::AddMarks(gateway::Report& report) {
  for (const auto& [tenure, lane] : lanes_) {
    const size_t count = Reservable(*lane);
    if (lane->told && !lane->taken && count == lane->asked) continue;
    lane->told = true;
    lane->taken = false;
    lane->asked = count;
    if (lane->first_move == Lane::Move::kMade) lane->first_move = Lane::Move::kReported;
    Mark& mark = *report.add_marks();
    mark.set_iteration(iteration_);
    mark.set_lane(lane->number);
    mark.set_tenure(tenure);
    mark.set_kind(lane->state);
    service::SetPosition(*mark.mutable_position(), lane->served);
    mark.mutable_again()->Assign(lane->again.begin(), lane->again.end());
    mark.set_reserved(count);
    mark.set_rested(lane->rested);
    if (lane->state == Mark::ENDED) *mark.mutable_fault() = service::ToFault(*lane->end);
  }
}

void Supply::OnReceipt() {
  for (const auto& [tenure, lane] : lanes_) {
    lane->granted = lane->asked;
    if (lane->first_move == Lane::Move::kReported) lane->first_move = Lane::Move::kKnown;
  }
}

void Supply::SetUnreserved(bool unreserved) {
  unreserved_ = unreserved;
  for (const auto& [tenure, lane] : lanes_) {
    lane->asked = lane->granted = 0;
    lane->told = false;
  }
}

}  // namespace headrace::compat::tf_data
