#include <algorithm>
#include <map>
#include <optional>
#include <ranges>

#include "headrace/compat/tf_data/gateway/coordinated_reads.h"
#include "headrace/compat/tf_data/gateway/request_queue.h"

namespace headrace::compat::tf_data {
namespace {

// The queue for coordinated reads. When all consumers have asked for a round, it is decided once:
// an element for each, or a skip for all. While consumers may be uneven (CoordinatedReads), a round
// is also decided without the late ones, and kept for them. A round is acknowledged when all
// consumers have asked for a later one.
class CoordinatedQueue final : public RequestQueue {
 public:
  CoordinatedQueue(PrefetchBuffer& buffer, uint32_t consumers)
      : RequestQueue(buffer), asked_(consumers, -1) {}

  void OnAssignment(const gateway::Assignment& assignment) override {
    group_ = assignment.group();
    uneven_ = assignment.uneven();
  }

  bool ShouldReport() override { return next_ && !next_->proposed; }

  void AddToReport(gateway::Report& report,
                   gateway::Report::DeliveryChanges& /*changes*/) override {
    if (!next_) return;
    next_->proposed = true;
    gateway::RoundSkip& proposal = *report.add_proposals();
    proposal.set_group(group_);
    proposal.set_round(next_->number);
    proposal.set_all(next_->answers.empty());
    proposal.set_partial(next_->partial);
  }

  void OnReportAck(const gateway::ReportAck& ack) override {
    if (!next_ || !next_->proposed) return;
    for (const gateway::RoundSkip& skip : ack.skips()) {
      if (skip.group() != group_) continue;
      for (const uint32_t consumer : skip.consumers()) {
        if (consumer < next_->answers.size()) next_->answers[consumer] = SkipResponse();
      }
      // The elements of the consumers that skip can only be redelivered as part of a whole round.
      if (skip.consumers().empty()) continue;
      if (const auto node = unacknowledged_.extract(next_->number))
        deliveries().Return(node.mapped());
    }
    CommitRound();
  }

 private:
  using Answers = std::vector<rpc::Payload>;  // By consumer. Empty if all skip the round.

  struct Round {
    int64_t number = 0;
    Answers answers;
    bool partial = false;
    bool proposed = false;
  };

  Status Admit(const Waiter& waiter) override {
    const stock_data::ElementRequest& request = waiter.request;
    if (!request.has_consumer() || !request.has_round() || request.round() < 0 ||
        request.consumer() < 0 || std::cmp_greater_equal(request.consumer(), asked_.size())) {
      return Error(StatusCode::kFailedPrecondition, "the job has coordinated reads, for which ",
                   "consumer_index must be from 0 to ", asked_.size() - 1);
    }
    if (!decided_.empty() && request.round() < decided_.begin()->first) {
      return Error(StatusCode::kFailedPrecondition, "consumer ", request.consumer(),
                   " asks for round ", request.round(), ", but the job is at round ",
                   decided_.rbegin()->first, "; consumers that restart need a new job_name");
    }
    asked_[request.consumer()] = request.round();
    while (!unacknowledged_.empty() && unacknowledged_.begin()->first < std::ranges::min(asked_)) {
      deliveries().Close(unacknowledged_.extract(unacknowledged_.begin()).mapped());
    }
    return {};
  }

  void Answer(TimePoint now) override {
    AnswerDecided();
    if (!next_) next_ = Decide(now);
    if (!next_) return;
    const bool needs_ack = uneven_ || next_->answers.empty() || next_->partial || next_->proposed;
    if (needs_ack && !buffer().unreserved()) return;
    CommitRound();
    AnswerDecided();
  }

  std::optional<Round> Decide(TimePoint now) {
    if (!uneven_ && waiters().size() < asked_.size()) return std::nullopt;
    std::map<int64_t, int64_t> rounds;  // By consumer.
    TimePoint since;
    bool may_skip = true;
    for (const Waiter& waiter : waiters()) {
      if (!waiter.call) continue;
      rounds.try_emplace(waiter.request.consumer(), waiter.request.round());
      since = std::max(since, waiter.since);
      may_skip &= waiter.request.may_skip();
    }
    const bool partial = rounds.size() < asked_.size();
    if (rounds.empty() || (partial && !uneven_)) return std::nullopt;
    Forget();
    // Wait longer for each round that is kept, since another death would lose all of them.
    const Duration delay = kSkipDelay * (partial ? std::ssize(decided_) + 1 : 1);
    const bool is_late = now - since >= delay;
    if (partial && (!is_late || decided_.size() >= kRoundsKeptMax)) return std::nullopt;
    const auto [first, last] = std::ranges::minmax(rounds | std::views::values);
    // Consumers in different rounds get skips until they meet.
    if (first != last) return Round{.number = first, .partial = partial};
    std::optional<PrefetchBuffer::Elements> taken = buffer().Take();
    if (!taken)
      return partial || !may_skip || !is_late ? std::nullopt : std::optional(Round{first});
    gateway::Delivery delivery;
    *delivery.mutable_range() = std::move(taken->range);
    delivery.set_round(first);
    unacknowledged_[first] = deliveries().Open(std::move(delivery));
    return Round{.number = first, .answers = std::move(taken->responses), .partial = partial};
  }

  void CommitRound() {
    decided_[next_->number] = std::move(next_->answers);
    next_.reset();
    Forget();
  }

  // Drops the rounds that all consumers have passed, except the latest.
  void Forget() {
    const int64_t oldest = std::ranges::min(asked_);
    while (decided_.size() > 1 && decided_.begin()->first < oldest) {
      decided_.erase(decided_.begin());
    }
  }

  void AnswerDecided() {
    if (decided_.empty()) return;
    for (Waiter& waiter : waiters()) {
      if (!waiter.call || waiter.request.round() > decided_.rbegin()->first) continue;
      const auto round = decided_.find(waiter.request.round());
      const bool skips = round == decided_.end() || round->second.empty();
      waiter.Give(skips ? SkipResponse() : round->second[waiter.request.consumer()]);
    }
  }

  int64_t group_ = 0;
  bool uneven_ = false;
  std::vector<int64_t> asked_;  // By consumer: the round of its last call.
  std::optional<Round> next_;   // A decided round that waits for the gateway's ack.
  std::map<int64_t, Answers> decided_;
  std::map<int64_t, Deliveries::Key> unacknowledged_;  // By round.
};

}  // namespace

std::unique_ptr<RequestQueue> MakeCoordinatedQueue(PrefetchBuffer& buffer, uint32_t consumers) {
  return std::make_unique<CoordinatedQueue>(buffer, consumers);
}

}  // namespace headrace::compat::tf_data
