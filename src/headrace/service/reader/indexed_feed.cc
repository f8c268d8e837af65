// Any worker can compute any batch of an indexed job, so each request goes to the one that will be
// done with it first. If workers keep batches for other readers, it goes to the one that all of
// those ask.
#include <algorithm>
#include <cmath>

#include "headrace/service/reader/feed.h"
#include "headrace/service/reader/indexed_steps.h"
#include "headrace/service/reader/pinned_processes.h"

namespace headrace::service {
namespace {

// Requests that wait at a worker beyond those being computed. They hide the round trip.
constexpr size_t kQueuedRequests = 2;

class IndexedFeed final : public Feed {
 public:
  explicit IndexedFeed(Setting& setting) : setting_(setting), workers_(setting.workers.ready) {}

  size_t Width() const override { return workers_.size(); }

  size_t Depth(size_t chunk) const override {
    size_t requests = 0;
    for (const auto& [worker, threads] : workers_) requests += threads + kQueuedRequests;
    // The other half holds batches that are ready, or that overtook a slow one.
    return 2 * requests * chunk;
  }

  void Restart(const v1::Bookmark& start) override {
    epochs_.clear();
    Begin(start);
  }

  std::optional<Slot> Resolve(uint64_t epoch, uint64_t step) override {
    if (!epochs_.contains(epoch)) {
      v1::Bookmark start;
      start.set_epoch(epoch);
      Begin(start);
    }
    if (setting_.supply) return NextSupplied(*setting_.supply, epoch, step);
    return epochs_.at(epoch).SlotAt(step);
  }

  void OnTaken(Slot& slot) override {
    if (slot.ends_epoch) epochs_.erase(slot.epoch);
  }

  void Mark(uint64_t steps, v1::Bookmark& bookmark) const override {
    bookmark.set_taken(epochs_.at(bookmark.epoch()).TakenAfter(steps));
  }

  void Request(Slots& slots, const Demand& demand, Requests& requests) override {
    if (workers_.empty()) return;
    std::map<WorkerId, size_t> loads;
    for (const Slot& slot : slots.queue) {
      if (slot.awaited()) ++loads[slot.worker];
    }
    if (!loads.contains(WorkerId::kNone)) return;
    std::map<WorkerId, size_t> open;  // The request to which each worker's next slot may be added.
    WorkerId worker = WorkerId::kNone;
    std::map<uint32_t, WorkerId> latest;  // For each pin: who got its last slot.
    std::set<uint32_t> full;              // The pins whose processes can take no more.
    for (size_t i = 0, held = 0; i < slots.queue.size() && held < demand.slots_max; ++i) {
      Slot& slot = slots.queue[i];
      held += slot.taken ? 0 : 1;
      if (!slot.awaited() || slot.worker != WorkerId::kNone) continue;
      const std::optional<uint32_t> pin = PinOf(slot);
      if (pin && full.contains(*pin)) continue;
      if (pin) worker = latest[*pin];
      const bool goes_alone = slot.crashes >= kCrashesBeforeTrace || slot.part;
      const auto fits = [&] {
        if (goes_alone || !open.contains(worker)) return false;
        const v1::Fetch& fetch = requests[open[worker]].second.fetch();
        return !fetch.trace() && !fetch.has_part() && fetch.epoch() == slot.epoch &&
               static_cast<size_t>(fetch.wanted().indices_size()) < demand.chunk;
      };
      if (setting_.shared_batches) {
        worker = Keeper(slot);
      } else if (!fits()) {
        worker = Quickest(loads, demand.chunk, pin);
        if (worker == WorkerId::kNone) {
          if (!pin) return;
          full.insert(*pin);
          continue;
        }
        if (pin) latest[*pin] = worker;
        open.erase(worker);
      }
      if (!fits()) {
        open[worker] = requests.size();
        requests.emplace_back(worker, FetchFor(slot, demand));
      }
      v1::Fetch& fetch = *requests[open[worker]].second.mutable_fetch();
      if (setting_.supply) fetch.add_supplied(slot.supplied.bytes);
      v1::Wanted& wanted = *fetch.mutable_wanted();
      wanted.add_indices(slot.index);
      wanted.add_tickets(slots.first_ticket + i);
      slot.worker = worker;
      ++loads[worker];
    }
  }

  Status OnMessage(WorkerId from, const v1::Header& header) override {
    const v1::Batches& batches = header.batches();
    setting_.pace.Add(from, batches.valid_rows_size(), batches.compute_ns());
    return {};
  }

  Wait Waiting(uint64_t, const Slot* slot) const override {
    if (!slot) return {"the first batch"};
    return {absl::StrCat("batch ", slot->index), slot->worker, slot->crashes};
  }

 private:
  static std::optional<Slot> NextSupplied(Supply& supply, uint64_t epoch, uint64_t step) {
    if (supply.epoch != epoch || supply.samples.empty()) return std::nullopt;
    Slot slot{.epoch = epoch,
              .index = step,
              .is_fetched = true,
              .supplied = std::move(supply.samples.front())};
    supply.samples.pop_front();
    return slot;
  }

  void Begin(const v1::Bookmark& start) {
    epochs_.try_emplace(start.epoch(), setting_.plan, setting_.options.share, setting_.job_seed,
                        start);
  }

  v1::Header FetchFor(const Slot& slot, const Demand& demand) const {
    v1::Header header = NewFetch(slot);
    const Shift& shift = epochs_.at(slot.epoch).shift();
    header.mutable_fetch()->set_shift_pass(shift.pass);
    header.mutable_fetch()->set_shift_samples(shift.samples);
    // A sample that is declined would come after later ones.
    if (setting_.options.pinning.kind != Pinning::Kind::kSingle) {
      header.mutable_fetch()->set_batch_bytes(demand.batch_bytes);
    }
    return header;
  }

  // None if any worker may compute the slot.
  std::optional<uint32_t> PinOf(const Slot& slot) const {
    const Pinning& pinning = setting_.options.pinning;
    const auto is_its = [&](WorkerId worker) { return PinIn(worker) == slot.supplied.pin; };
    const bool is_freed = pinning.kind == Pinning::Kind::kPreferred &&
                          std::ranges::any_of(setting_.workers.stalled, is_its);
    return pinning.count == 0 || is_freed ? std::nullopt : std::optional(slot.supplied.pin);
  }

  // None if that worker has enough to do. So one that is very slow gets nothing.
  WorkerId Quickest(std::map<WorkerId, size_t>& loads, size_t chunk,
                    std::optional<uint32_t> pin) const {
    const auto is_fit = [&](WorkerId worker) { return !pin || PinIn(worker) == *pin; };
    const auto [worker, threads] = *std::ranges::min_element(workers_, {}, [&](const auto& entry) {
      if (!is_fit(entry.first)) return HUGE_VAL;
      return static_cast<double>(loads[entry.first] + chunk) * setting_.pace.Factor(entry.first) /
             (entry.second + kQueuedRequests);
    });
    const bool has_room = loads[worker] < (threads + kQueuedRequests) * chunk;
    return is_fit(worker) && has_room ? worker : WorkerId::kNone;
  }

  // Rendezvous hashing, by the workers' threads: a change of the pool moves few batches.
  WorkerId Keeper(const Slot& slot) const {
    return std::ranges::max_element(workers_, {},
                                    [&](const auto& entry) {
                                      Random random(MixKey(slot.epoch, slot.index, entry.first));
                                      return std::log(random.Uniform()) / entry.second;
                                    })
        ->first;
  }

  Setting& setting_;
  const std::map<WorkerId, uint32_t>& workers_;
  std::map<uint64_t, IndexedSteps> epochs_;
};

}  // namespace

std::unique_ptr<Feed> MakeIndexedFeed(Setting& setting) {
  return std::make_unique<IndexedFeed>(setting);
}

}  // namespace headrace::service
