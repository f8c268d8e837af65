#include <algorithm>
#include <deque>
#include <map>
#include <ranges>

#include "headrace/compat/tf_data/gateway/first_come_queue.h"

namespace headrace::compat::tf_data {
namespace {

constexpr size_t kTrainersMax = 1 << 12;

// The queue for a cross-trainer cache: all trainers read the same recent elements. The fastest
// trainer adds new ones and waits for nobody, so a slow trainer misses those that are evicted.
//
// The cached elements that a trainer has not read are its backlog. They count as deliveries, so if
// the worker dies they are redelivered, to that trainer alone.
class CrossTrainerCache final : public FirstComeQueue {
 public:
  CrossTrainerCache(PrefetchBuffer& buffer, CacheBudget& budget)
      : FirstComeQueue(buffer), budget_(budget) {
    ++budget_.caches;
  }
  ~CrossTrainerCache() override { --budget_.caches; }

  void OnAssignment(const gateway::Assignment& assignment) override {
    std::erase_if(names_,
                  [&](const auto& entry) { return !assignment.clients().contains(entry.first); });
    for (const auto& [client, name] : assignment.clients()) {
      if (!name.empty()) {
        names_.try_emplace(client, name);
      } else if (names_.contains(client)) {
        unreported_.insert(client);
      }
    }
    FollowClients();
    FirstComeQueue::OnAssignment(assignment);
  }

  bool ShouldReport() override {
    return FirstComeQueue::ShouldReport() || is_report_due_ || !unreported_.empty();
  }

  void AddToReport(gateway::Report& /*report*/,
                   gateway::Report::DeliveryChanges& changes) override {
    for (const uint32_t client : std::exchange(unreported_, {})) {
      if (names_.contains(client)) (*changes.mutable_trainers())[client] = names_[client];
    }
    for (auto& [name, trainer] : trainers_) trainer.reported = trainer.given;
    is_report_due_ = false;
  }

  void OnReportAck(const gateway::ReportAck& /*ack*/) override {
    for (auto& [name, trainer] : trainers_) trainer.known = trainer.reported;
  }

 private:
  using Entry = PrefetchBuffer::Elements;

  struct Trainer {
    uint64_t next = 0;
    bool present = false;  // It has a client. Only then does it have a backlog.
    std::map<uint32_t, std::deque<Deliveries::Key>> backlog;  // By lane, oldest first.
    // How many elements it has been given: in all, as last reported, and as last acknowledged.
    uint64_t given = 0;
    uint64_t reported = 0;
    uint64_t known = 0;
  };

  static bool IsFor(const Entry& entry, const std::string& name) {
    return entry.trainers.empty() || std::ranges::count(entry.trainers, name) > 0;
  }

  static size_t SizeOf(const Entry& entry) {
    return rpc::SizeOf(entry.responses[0]) + sizeof entry +
           2 * entry.after.size() * sizeof(uint64_t);
  }

  Status Admit(const Waiter& waiter) override {
    const std::string& name = waiter.request.trainer();
    if (name.empty()) {
      return InvalidArgument("the job has a cross-trainer cache, which needs a trainer_id");
    }
    if (trainers_.size() >= kTrainersMax && !trainers_.contains(name)) {
      // Trainers without a client whose position has been evicted are the same as new ones.
      std::erase_if(trainers_, [&](const auto& entry) {
        return !entry.second.present && entry.second.next <= first_;
      });
      if (trainers_.size() >= kTrainersMax) {
        return InvalidArgument("a cross-trainer cache serves at most ", kTrainersMax, " trainers");
      }
    }
    HR_RETURN_IF_ERROR(FirstComeQueue::Admit(waiter));
    const auto [known, is_new] = names_.try_emplace(waiter.client, name);
    if (known->second != name) return InvalidArgument("a client cannot change its trainer_id");
    if (is_new) {
      unreported_.insert(waiter.client);
      FollowClients();
    }
    return {};
  }

  void FollowClients() {
    const auto names = std::views::values(names_);
    const std::set<std::string> present(names.begin(), names.end());
    for (const std::string& name : present) trainers_.try_emplace(name);
    for (auto& [name, trainer] : trainers_) {
      if (std::exchange(trainer.present, present.contains(name)) == trainer.present) continue;
      EmptyBacklog(trainer, &Deliveries::Close);
      for (uint64_t i = std::max(trainer.next, first_); i < end(); ++i) {
        AddToBacklog(name, trainer, held_[i - first_]);
      }
    }
  }

  void Distribute() override {
    if (closing()) {
      for (auto& [name, trainer] : trainers_) EmptyBacklog(trainer, &Deliveries::Return);
      first_ = end();
      held_.clear();
      return;
    }
    // This cache's share of the budget shrinks when another cache opens.
    Trim();
    // Every waiting trainer gets an element before the next one can evict it.
    while (GiveHeld() && Extend()) Trim();
  }

  bool HoldsElementsFor(const Waiter& waiter) const override {
    return !trainers_.at(waiter.request.trainer()).backlog.empty();
  }

  bool IsStillWanted(const gateway::Range& range) const override {
    const auto trainer = trainers_.find(range.trainer());
    return trainer != trainers_.end() && trainer->second.present;
  }

  // Answers calls from the cache. Returns whether any call waits for a new element.
  bool GiveHeld() {
    bool waits = false;
    for (Waiter& waiter : waiters()) {
      if (!waiter.call) continue;
      const std::string& name = waiter.request.trainer();
      Trainer& trainer = trainers_.at(name);
      if (trainer.given - trainer.known >= kUnreportedMax && !buffer().unreserved()) continue;
      trainer.next = std::max(trainer.next, first_);
      while (trainer.next < end() && !IsFor(held_[trainer.next - first_], name)) ++trainer.next;
      if (trainer.next == end()) {
        waits = true;
        continue;
      }
      const Entry& entry = held_[trainer.next++ - first_];
      TakeOffBacklog(trainer, entry);
      gateway::Range range = entry.range;
      range.set_trainer(name);
      Send(waiter, entry.responses[0], std::move(range));
      is_report_due_ |= ++trainer.given - trainer.reported >= kUnreportedMax / 2;
    }
    return waits;
  }

  bool Extend() {
    std::optional<Entry> taken = buffer().Take();
    if (!taken) return false;
    bytes_ += SizeOf(*taken);
    const Entry& entry = held_.emplace_back(*std::move(taken));
    for (auto& [name, trainer] : trainers_) AddToBacklog(name, trainer, entry);
    return true;
  }

  void Trim() {
    for (; held_.size() > 1 && bytes_ > budget_.bytes / budget_.caches; ++first_) {
      for (auto& [name, trainer] : trainers_) {
        if (trainer.present && trainer.next <= first_ && IsFor(held_.front(), name)) {
          TakeOffBacklog(trainer, held_.front());
        }
      }
      bytes_ -= SizeOf(held_.front());
      held_.pop_front();
    }
  }

  void AddToBacklog(const std::string& name, Trainer& trainer, const Entry& entry) {
    if (!trainer.present || !IsFor(entry, name)) return;
    std::deque<Deliveries::Key>& keys = trainer.backlog[entry.range.lane()];
    if (!keys.empty()) {
      const gateway::Range& last = deliveries().at(keys.back()).range();
      if (CountBefore(last.position()) + last.count() == CountBefore(entry.range.position())) {
        return deliveries().Change(keys.back()).mutable_range()->set_count(last.count() + 1);
      }
    }
    gateway::Delivery delivery;
    *delivery.mutable_range() = entry.range;
    delivery.mutable_range()->set_trainer(name);
    delivery.set_unsent(true);
    keys.push_back(deliveries().Open(std::move(delivery)));
  }

  // `entry` must be the oldest in the trainer's backlog.
  void TakeOffBacklog(Trainer& trainer, const Entry& entry) {
    std::deque<Deliveries::Key>& keys = trainer.backlog.at(entry.range.lane());
    gateway::Range& range = *deliveries().Change(keys.front()).mutable_range();
    range.set_count(range.count() - 1);
    if (range.count() > 0) return service::SetPosition(*range.mutable_position(), entry.after);
    deliveries().Close(keys.front());
    keys.pop_front();
    if (keys.empty()) trainer.backlog.erase(entry.range.lane());
  }

  void EmptyBacklog(Trainer& trainer, void (Deliveries::*settle)(Deliveries::Key)) {
    for (const auto& [lane, keys] : std::exchange(trainer.backlog, {})) {
      for (const Deliveries::Key key : keys) (deliveries().*settle)(key);
    }
  }

  uint64_t end() const { return first_ + held_.size(); }

  CacheBudget& budget_;
  std::deque<Entry> held_;
  uint64_t first_ = 0;  // The number of the oldest cached element.
  size_t bytes_ = 0;
  std::map<std::string, Trainer> trainers_;
  std::map<uint32_t, std::string> names_;  // By client: its trainer's name.
  std::set<uint32_t> unreported_;          // The clients whose trainers the gateway does not know.
  bool is_report_due_ = false;
};

}  // namespace

std::unique_ptr<RequestQueue> MakeCrossTrainerCache(PrefetchBuffer& buffer, CacheBudget& budget) {
  return std::make_unique<CrossTrainerCache>(buffer, budget);
}

}  // namespace headrace::compat::tf_data
