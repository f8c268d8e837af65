#include "headrace/compat/tf_data/gateway/iteration.h"

#include <algorithm>

#include "headrace/pipeline/plan.h"

namespace headrace::compat::tf_data {
namespace {

using service::WorkerId;
using Mark = gateway::Report::Mark;

constexpr uint32_t kDeathsMax = 4;
// Copies differ in their randomness as epochs do.
constexpr int kCopyShift = 40;
// A client beats every second. One that misses this many at the end of an epoch is taken for dead.
constexpr Duration kClientSilenceMax = std::chrono::seconds(10);

template <typename List, typename Test>
void EraseIf(List& list, Test test) {
  list.erase(std::remove_if(list.begin(), list.end(), test), list.end());
}

}  // namespace

Iteration::Iteration(gateway::Iteration record, stock_data::JobRequest request,
                     const Dataset& dataset, Grounds& grounds)
    : record_(std::move(record)),
      request_(std::move(request)),
      dataset_(dataset),
      grounds_(grounds),
      wanted_(record_.width() > 0) {}

std::string Iteration::Label() const {
  return absl::StrCat("pass ", record_.repetition(), " of tf.data job ",
                      request_.has_name() ? Quoted(request_.name()) : absl::StrCat(record_.job()));
}

void Iteration::AddClient(int64_t client) {
  stale_ |= resting();
  record_.add_clients(client);
  (*record_.mutable_numbers())[client] = record_.next_number();
  record_.set_next_number(record_.next_number() + 1);
  if (!coordinated()) TellAll();
  dirty_ = true;
}

void Iteration::RemoveClient(int64_t client) {
  EraseIf(*record_.mutable_clients(), [&](int64_t each) { return each == client; });
  const uint32_t number = record_.numbers().at(client);
  record_.mutable_numbers()->erase(client);
  record_.mutable_trainers()->erase(number);
  silent_.erase(number);
  if (!coordinated()) TellAll();
  if (admission_) admission_->Forget(client);
  tally_.Forget(client);
  if (resting() && leases_) FollowLeases();
  dirty_ = true;
}

StatusOr<stock_data::HeartbeatResponse> Iteration::OnHeartbeat(
    const stock_data::HeartbeatRequest& request, TimePoint now) {
  const uint32_t number = record_.numbers().at(request.client());
  if (silent_.erase(number) > 0) TellAll();
  wanted_ = true;
  Tend(/*saves=*/false);
  HR_RETURN_IF_ERROR(service::FromFault(record_.failure()));
  stock_data::HeartbeatResponse response;
  response.set_finished(record_.finished() || IsFinishedFor(number, now));
  if (coordinated()) {
    tally_.OnHeartbeat(request);
    Admit(request, response);
  }
  for (const Post& post : record_.posts()) {
    if (coordinated() && !post.has_first_round()) continue;
    for (uint32_t i = 0; i < post.tasks(); ++i) {
      stock_data::HeartbeatResponse::Task& task = *response.add_tasks();
      task.set_address(post.address());
      task.set_id(post.id() + (coordinated() ? 0 : number * post.tasks()) + i);
      task.set_iteration(record_.id());
      task.set_first_round(post.first_round());
      task.set_worker(static_cast<int64_t>(post.worker() >> 1));
      task.add_servers()->set_protocol("grpc");
      task.mutable_servers(0)->set_address(post.address());
    }
  }
  if (!response.tasks().empty() && !record_.listed()) {
    record_.set_listed(true);
    dirty_ = true;
  }
  return response;
}

bool Iteration::served() const {
  return !record_.lanes().empty() && std::ranges::all_of(record_.lanes(), &Lane::ended);
}

// A client does not wait for others to acknowledge, since their trainers may be waiting for it.
// They need only be alive, to take those elements again if their worker dies.
bool Iteration::IsFinishedFor(uint32_t client, TimePoint now) {
  if (!served()) return false;
  heard_.insert(client);
  if (!awaited_since_) awaited_since_ = now;
  bool finished = true;
  for (const Post& post : record_.posts()) {
    for (const auto& [key, delivery] : post.deliveries()) {
      const bool is_alive = heard_.contains(delivery.client());
      finished &= is_alive && delivery.client() != client;
      if (is_alive || now - *awaited_since_ <= kClientSilenceMax) continue;
      if (silent_.insert(delivery.client()).second) TellAll();
    }
  }
  return finished;
}

// New posts are always the last, so all consumers come to list them in the same order. While
// there is no post the consumers are held too, or each would count empty rounds at its own rate.
void Iteration::Admit(const stock_data::HeartbeatRequest& request,
                      stock_data::HeartbeatResponse& response) {
  const bool has_new = !std::ranges::all_of(record_.posts(), &Post::has_first_round);
  if (!has_new && !std::ranges::all_of(record_.posts(), &Post::gone)) return admission_.reset();
  if (record_.listed()) {
    if (!admission_) admission_.emplace(record_.block_round());
    const bool agreed = admission_->OnHeartbeat(request, request_.consumers());
    dirty_ |= admission_->round() != record_.block_round();
    record_.set_block_round(admission_->round());
    if (!agreed || !has_new) return response.set_block_round(admission_->round());
  }
  for (Post& post : *record_.mutable_posts()) {
    if (!post.has_first_round()) post.set_first_round(record_.block_round());
  }
  RemovePassed();
  admission_.reset();
  dirty_ |= has_new;
}

// The pool says who is lost, so consumers need not wait for each other.
std::optional<bool> Iteration::OnRemoval(const stock_data::RemovalRequest& request) {
  Post* post = Find(request.task());
  if (!post) return std::nullopt;
  if (!post->gone() || request.consumer() < 0 || request.consumer() >= request_.consumers() ||
      request.round() < 0) {
    return false;
  }
  if (tally_.PassedByAll(*post)) return true;
  (*post->mutable_passed_in())[request.consumer()] = request.round();
  dirty_ = true;
  if (!tally_.PassedByAll(*post)) return true;
  tally_.OnPassedByAll(*post);
  SettleRounds(*post);
  RemovePassed();
  return true;
}

// A consumer that passes a task over has had all its earlier rounds.
void Iteration::SettleRounds(Post& post) {
  for (const auto& [key, delivery] : post.deliveries()) {
    const int64_t round = delivery.round();
    const auto lacks_it = [&](const auto& passed) { return passed.second <= round; };
    const auto sat_it_out = [&](const gateway::Skip& skip) { return skip.round() == round; };
    if (std::ranges::any_of(post.passed_in(), lacks_it) ||
        std::ranges::any_of(post.skips(), sat_it_out)) {
      DealAgain(delivery, /*may_have_arrived=*/true);
    }
  }
  post.clear_deliveries();
}

std::optional<gateway::Skip> Iteration::OnProposal(const gateway::Skip& proposal) {
  Post* post = Find(proposal.post());
  if (!post) return std::nullopt;
  gateway::Skip skip = tally_.OnProposal(*post, proposal);
  moved_ |= skip.all();
  dirty_ |= skip.partial() || !skip.consumers().empty();
  return skip;
}

void Iteration::OnFirstReport(WorkerId worker, std::set<int64_t>& posts) {
  for (const int64_t post : OpenPosts(worker)) {
    if (posts.erase(post) > 0) {
      to_tell_.try_emplace(post);
    } else {
      Lose(post);
    }
  }
  stale_ = true;
}

void Iteration::OnAcks(const gateway::Report::Acks& acks) {
  Post* post = Find(acks.post());
  if (!post || post->gone()) return;
  auto& deliveries = *post->mutable_deliveries();
  if (acks.afresh()) deliveries.clear();
  for (const uint64_t key : acks.closed()) deliveries.erase(key);
  for (const auto& [key, delivery] : acks.open()) deliveries[key] = delivery;
  for (const gateway::Delivery& delivery : acks.returned()) DealAgain(delivery, !delivery.unsent());
  moved_ = true;
  for (const auto& [client, trainer] : acks.trainers()) {
    const auto has_it = [number = client](const auto& entry) { return entry.second == number; };
    if (!std::ranges::any_of(record_.numbers(), has_it)) continue;
    if (!record_.mutable_trainers()->insert({client, trainer}).second) continue;
    TellAll();
    dirty_ = true;
  }
  if (!post->retired() || !deliveries.empty()) return;
  Close(acks.post());
  EndIfDone();
}

// A lane computes its elements in order, so it is recalled to be given these.
void Iteration::DealAgain(const gateway::Delivery& delivery, bool may_have_arrived) {
  const gateway::Range& range = delivery.range();
  if (std::cmp_greater_equal(range.lane(), record_.lanes_size())) return;
  Lane& lane = *record_.mutable_lanes(static_cast<int>(range.lane()));
  *lane.add_owed() = range;
  if (may_have_arrived) lane.set_repeats(lane.repeats() + range.count());
  lane.clear_ended();
  if (lane.post() != 0) {
    lane.set_recalled(true);
    to_tell_.try_emplace(lane.post());
  }
  awaited_since_.reset();
  heard_.clear();
  stale_ = dirty_ = true;
}

void Iteration::OnMark(const Mark& mark) {
  if (std::cmp_greater_equal(mark.lane(), record_.lanes_size())) return;
  Lane& lane = *record_.mutable_lanes(static_cast<int>(mark.lane()));
  if (lane.post() == 0 || lane.tenure() != mark.tenure()) return;
  if (mark.rested() || !std::ranges::equal(lane.position().words(), mark.position().words())) {
    lane.clear_deaths();
  }
  *lane.mutable_position() = mark.position();
  *lane.mutable_again() = mark.again();
  lane.set_reserved(mark.reserved());
  moved_ = true;
  if (mark.kind() == Mark::RESERVED) return;
  if (mark.fault().code() != 0) return End(service::FromFault(mark.fault()));

  to_tell_.try_emplace(lane.post());
  lane.clear_post();
  lane.clear_recalled();
  lane.set_ended(mark.kind() == Mark::ENDED && lane.owed().empty());
  dirty_ = true;
  // A post that closes before a failure would tell its clients of an end.
  if (!served() || !(coordinated() || request_.cached())) FollowLeases();
  EndIfDone();
}

void Iteration::EndIfDone() {
  if (!served()) return;
  if (coordinated()) {
    End(Error(StatusCode::kFailedPrecondition,
              "the dataset has ended, and coordinated reads need an infinite one; add repeat()"));
  } else if (request_.cached()) {
    End(InvalidArgument(
        "the dataset has ended, and the cross-trainer cache needs an infinite one; add repeat()"));
  } else if (record_.posts().empty()) {
    End({});
  }
}

void Iteration::OnLost(WorkerId worker) {
  if (leases_) leases_->Revoke(worker);
  for (const int64_t post : OpenPosts(worker)) Lose(post);
  stale_ = true;
}

void Iteration::LoseAbsent() {
  for (const int64_t id : OpenPosts()) {
    const Post* post = Find(id);
    if (!post || grounds_.present.contains(WorkerId{post->worker()})) continue;
    grounds_.changes.log.push_back(
        absl::StrCat(Label(), " lost the worker at ", post->address(),
                     " while the dispatcher was down; what it ",
                     "served in that time comes twice too, and cannot be counted"));
    Lose(id);
  }
  stale_ = true;
}

void Iteration::Tend(bool saves) {
  dirty_ |= saves && moved_;
  if (!stale_ || !wanted_ || over() || served()) return;
  if (const Status status = Lease(); !status.ok()) End(status);
}

// Empty while a worker that has joined is yet to report, since the lanes may be counted from them.
StatusOr<std::vector<WorkerId>> Iteration::Workers() const {
  const auto target = request_.target() == stock_data::ANY ? v1::Attach::ANY : v1::Attach::AUTO;
  std::vector<WorkerId> workers = grounds_.pool.Serving(
      {target, nullptr, dataset_.needs_python(), &grounds_.leaving}, 0, SIZE_MAX);
  const size_t closed = std::erase_if(
      workers, [&](WorkerId id) { return !grounds_.pool.Find(id)->info.admits_guests(); });
  if (workers.empty() && closed > 0 && record_.width() == 0) {
    return Error(StatusCode::kPermissionDenied,
                 "no worker admits callers without a token; start the workers with --trust too");
  }
  const size_t silent =
      std::erase_if(workers, [&](WorkerId id) { return !grounds_.present.contains(id); });
  if (silent > 0 && record_.width() == 0) workers.clear();
  return workers;
}

Status Iteration::Lease() {
  const auto is_awaited = [&](const Post& post) {
    return !post.gone() && !grounds_.present.contains(WorkerId{post.worker()});
  };
  if (std::ranges::any_of(record_.posts(), is_awaited)) return {};
  stale_ = false;
  HR_ASSIGN_OR_RETURN(const std::vector<WorkerId> workers, Workers());
  if (workers.empty() && !std::exchange(warned_, true)) {
    grounds_.changes.log.push_back(absl::StrCat(
        Label(), " waits for a worker", dataset_.needs_python() ? " that runs Python" : ""));
  }
  if (record_.width() == 0) {
    if (workers.empty()) return {};
    HR_ASSIGN_OR_RETURN(const uint32_t width,
                        dataset_.CountLanes(request_, workers.size(), grounds_.options.lanes));
    record_.set_width(width);
    grounds_.changes.log.push_back(Label() + " started");
  }
  // A worker that takes the place of a lost one takes over its copy.
  const size_t copies = request_.mode().policy() == stock_data::OFF ? workers.size() : 1;
  const size_t lanes = std::min<size_t>(copies, kLanesMax / record_.width()) * record_.width();
  while (std::cmp_less(record_.lanes_size(), lanes)) record_.add_lanes();

  leased_.clear();
  for (int i = 0; i < record_.lanes_size(); ++i) {
    if (!record_.lanes(i).ended()) leased_.push_back(i);
  }
  leases_.emplace(leased_.size(), grounds_.pool);
  for (size_t i = 0; i < leased_.size(); ++i) {
    const Post* post = Find(record_.lanes(leased_[i]).post());
    if (post) leases_->Give(i, WorkerId{post->worker()});
  }
  leases_->Balance(workers);
  FollowLeases();
  return {};
}

void Iteration::FollowLeases() {
  std::set<int64_t> needed;
  uint64_t repeats = 0;
  for (size_t i = 0; i < leased_.size(); ++i) {
    Lane& lane = *record_.mutable_lanes(leased_[i]);
    const WorkerId owner = resting() ? WorkerId::kNone : leases_->owners()[i];
    if (lane.ended() || (lane.post() == 0 && owner == WorkerId::kNone)) continue;
    if (lane.post() == 0) {
      lane.set_post(PostAt(owner).id());
      lane.set_tenure(grounds_.NewId());
      lane.mutable_again()->MergeFrom(lane.owed());
      lane.clear_owed();
      repeats += lane.repeats();
      lane.clear_repeats();
    } else if (!lane.recalled() && WorkerId{Find(lane.post())->worker()} != owner) {
      lane.set_recalled(true);
    } else {
      continue;
    }
    to_tell_.try_emplace(lane.post());
    dirty_ = true;
  }
  if (repeats > 0) {
    record_.set_repeated(record_.repeated() + repeats);
    grounds_.repeated += repeats;
    grounds_.changes.log.push_back(
        absl::StrCat(Label(), " deals out again what was not acknowledged: at most ", repeats,
                     " elements come twice"));
  }
  // A client that waits at an idle post may have no call left for the others. Coordinated consumers
  // acknowledge their last rounds here, when they pass the task over.
  for (const Lane& lane : record_.lanes()) needed.insert(lane.post());
  for (const int64_t id : OpenPosts()) {
    Post& post = *Find(id);
    if (needed.contains(id) || post.retired()) continue;
    if (coordinated() || post.deliveries().empty()) {
      Close(id);
    } else {
      post.set_retired(true);
      to_tell_.try_emplace(id);
      dirty_ = true;
    }
  }
}

Iteration::Post& Iteration::PostAt(WorkerId worker) {
  for (const int64_t id : OpenPosts(worker)) {
    if (!Find(id)->retired()) return *Find(id);
  }
  Post& post = *record_.add_posts();
  post.set_tasks(coordinated() ? 1 : grounds_.options.tasks_per_worker);
  post.set_id(grounds_.NewId(CountTaskIds(post.tasks(), coordinated())));
  post.set_worker(static_cast<uint64_t>(worker));
  post.set_address(grounds_.pool.Find(worker)->info.address());
  to_tell_[post.id()] = true;
  return post;
}

std::vector<int64_t> Iteration::OpenPosts(std::optional<WorkerId> worker) const {
  std::vector<int64_t> ids;
  for (const Post& post : record_.posts()) {
    if (!post.gone() && (!worker || WorkerId{post.worker()} == *worker)) ids.push_back(post.id());
  }
  return ids;
}

Iteration::Post* Iteration::Find(int64_t post) {
  auto& posts = *record_.mutable_posts();
  const auto before = [](const Post& each, int64_t id) { return each.id() < id; };
  const auto found = std::lower_bound(posts.begin(), posts.end(), post, before);
  return found != posts.end() && found->id() == post ? &*found : nullptr;
}

void Iteration::Close(int64_t post) {
  Post& closed = *Find(post);
  gateway::Note note;
  note.mutable_orders()->set_post(post);
  *note.mutable_orders()->mutable_closed() = record_.failure();
  grounds_.changes.orders.emplace_back(WorkerId{closed.worker()}, ToPacket(note));
  to_tell_.erase(post);
  closed.set_gone(true);
  if (!closed.has_first_round()) Remove(post);
  dirty_ = true;
}

// It may have served all that it had reserved. With a cache each trainer may have been given that,
// and its backlog, up to a limit.
void Iteration::CountRepeats(const Post& lost) {
  std::map<std::string, uint64_t> unreported;  // By trainer.
  for (const auto& [client, number] : record_.numbers()) {
    if (!request_.cached()) break;
    const auto known = record_.trainers().find(number);
    unreported[known == record_.trainers().end() ? absl::StrCat(client) : known->second] = 0;
  }
  const auto count = [&](Lane& lane, const std::string& trainer, uint64_t elements) {
    const uint64_t given = std::min(elements, kUnreportedMax - unreported[trainer]);
    unreported[trainer] += given;
    lane.set_repeats(lane.repeats() + given);
  };
  for (const auto& [key, delivery] : lost.deliveries()) {
    const gateway::Range& range = delivery.range();
    if (!delivery.unsent() || std::cmp_greater_equal(range.lane(), record_.lanes_size())) continue;
    count(*record_.mutable_lanes(static_cast<int>(range.lane())), range.trainer(), range.count());
  }
  for (Lane& lane : *record_.mutable_lanes()) {
    if (lane.post() != lost.id()) continue;
    if (unreported.empty()) lane.set_repeats(lane.repeats() + lane.reserved());
    for (const auto& [trainer, given] : unreported) count(lane, trainer, lane.reserved());
  }
}

void Iteration::Lose(int64_t id) {
  if (over()) return;
  Post& post = *Find(id);
  CountRepeats(post);
  uint32_t deaths = 0;
  for (Lane& lane : *record_.mutable_lanes()) {
    if (lane.post() != id) continue;
    lane.clear_post();
    lane.clear_recalled();
    lane.clear_reserved();
    uint64_t again = 0;
    for (const gateway::Range& range : lane.again()) again += range.count();
    // Behind a long backlog, the worker had come to no element that was not computed before.
    if (!request_.cached() || again < kAheadPerLaneMax + kReservedMax)
      lane.set_deaths(lane.deaths() + 1);
    deaths = std::max(deaths, lane.deaths());
  }
  for (const auto& [key, delivery] : post.deliveries()) DealAgain(delivery, !delivery.unsent());
  post.clear_deliveries();
  post.set_partial(true);
  Close(id);
  if (deaths < kDeathsMax) return;
  End(DataError(deaths, " workers in a row died while they computed the same element"));
}

void Iteration::Remove(int64_t post) {
  EraseIf(*record_.mutable_posts(), [&](const Post& each) { return each.id() == post; });
}

// One task stays listed until there is another. A client sizes its buffer by its list, and a
// coordinated one misjudges its memory and may never grow it again. At zero it would stop.
void Iteration::RemovePassed() {
  auto listed = std::ranges::count_if(record_.posts(), &Post::has_first_round);
  EraseIf(*record_.mutable_posts(),
          [&](const Post& post) { return tally_.PassedByAll(post) && --listed > 0; });
}

void Iteration::TellAll() {
  for (const int64_t post : OpenPosts()) to_tell_.try_emplace(post);
}

void Iteration::ClosePosts() {
  for (const int64_t post : OpenPosts()) Close(post);
}

void Iteration::End(const Status& status) {
  record_.set_finished(status.ok());
  if (!status.ok()) *record_.mutable_failure() = service::ToFault(Final(status));
  ClosePosts();
  record_.clear_lanes();
  leases_.reset();
  leased_.clear();
  grounds_.changes.log.push_back(Label() +
                                 (status.ok() ? " ended" : " failed: " + Message(status)));
  dirty_ = true;
}

void Iteration::SendOrders(const Post& post, bool opens) {
  gateway::Note note;
  gateway::Orders& orders = *note.mutable_orders();
  orders.set_post(post.id());
  if (opens) {
    gateway::Orders::Opening& opening = *orders.mutable_opening();
    opening.set_iteration(record_.id());
    opening.set_tasks(post.tasks());
    *opening.mutable_job() = dataset_.ToJob(request_, record_.width(), record_.seed());
    opening.set_width(record_.width());
    opening.set_consumers(request_.consumers());
    opening.set_cached(request_.cached());
  }
  for (int i = 0; i < record_.lanes_size(); ++i) {
    const Lane& lane = record_.lanes(i);
    if (lane.post() != post.id()) continue;
    gateway::Orders::Lane& order = *orders.add_lanes();
    order.set_number(i);
    order.set_tenure(lane.tenure());
    const uint64_t copy = i / record_.width();
    order.set_epoch(std::max<int64_t>(record_.repetition() - 1, 0) + (copy << kCopyShift));
    *order.mutable_position() = lane.position();
    order.set_recalled(lane.recalled());
    *order.mutable_again() = lane.again();
  }
  for (const auto& [client, number] : record_.numbers()) {
    if (coordinated() || silent_.contains(number)) continue;
    const auto trainer = record_.trainers().find(number);
    (*orders.mutable_clients())[number] =
        trainer == record_.trainers().end() ? "" : trainer->second;
  }
  orders.set_retired(post.retired());
  orders.set_uneven(uneven_);
  grounds_.changes.orders.emplace_back(
      WorkerId{post.worker()}, ToPacket(note, opens ? dataset_.constants : std::vector<Element>()));
}

void Iteration::Flush() {
  if (coordinated() && uneven_ != tally_.uneven()) {
    uneven_ = !uneven_;
    TellAll();
  }
  for (const auto& [post, opens] : std::exchange(to_tell_, {})) SendOrders(*Find(post), opens);
  if (!std::exchange(dirty_, false)) return;
  moved_ = false;
  if (!grounds_.options.journals) return;
  gateway::Record record;
  *record.mutable_iteration() = record_;
  grounds_.changes.journal.push_back(record.SerializeAsString());
}

}  // namespace headrace::compat::tf_data
