// The worker's half of the adapter. It runs the task groups that the gateway assigns, reports on
// them, and answers GetElement.
#include "headrace/base/log.h"
#include "headrace/compat/tf_data/gateway/adapters.h"
#include "headrace/compat/tf_data/gateway/first_come_queue.h"

namespace headrace::compat::tf_data {
namespace {

constexpr size_t kClosedGroupsMax = 1 << 12;

class TaskGroupHandler final : public service::WorkerAdapter, private rpc::UnaryService {
 public:
  TaskGroupHandler(rpc::Trust trust, size_t cache_bytes)
      : trust_(std::move(trust)), budget_{.bytes = cache_bytes} {}

  rpc::StockService stock_service() override { return {this, kMethodPrefix, trust_}; }

  void Start(service::WorkerContext& worker) override {
    worker_ = &worker;
    to_loop_ = worker.loop.Poster();
  }
  void Stop() override { groups_.clear(); }

  void OnJoined(service::LinkId dispatcher) override {
    if (trust_.empty()) return;
    dispatcher_ = dispatcher;
    greeted_ = reporting_ = told_leaving_ = told_waiting_ = false;
    SetUnreserved(false);
    for (auto& [id, group] : groups_) group->requests->deliveries().ReportAll();
    Report();
  }

  // Decides whether to serve without reservations. That is safe only if the dispatcher is down, so
  // that nobody else gets the lanes. The worker assumes so when the link has closed and the next
  // dial fails too. It does not after a silence, since a frozen dispatcher will continue from the
  // last report, nor while draining, since it will not be there to report afterwards.
  void OnLost(bool by_silence) override {
    if (std::exchange(dispatcher_, service::LinkId::kNone) != service::LinkId::kNone) {
      may_be_alive_ = by_silence;
    } else if (!may_be_alive_ && !leaving_) {
      SetUnreserved(true);
    } else if (!std::exchange(told_waiting_, true) && !groups_.empty()) {
      Log(LogLevel::kWarning,
          "without its dispatcher, this worker serves stock clients only what it has reserved");
    }
  }

  void SetUnreserved(bool unreserved) {
    for (auto& [id, group] : groups_) group->buffer.SetUnreserved(unreserved);
  }

  void OnPacket(service::Packet packet) override {
    gateway::AdapterMessage message;
    if (!message.ParseFromString(packet.header.adapter())) return;
    if (message.has_assignment())
      return OnAssignment(message.assignment(), std::move(packet.elements));
    reporting_ = false;
    for (const int64_t id : message.ack().unknown_groups()) {
      Close(id, Unavailable("the dispatcher no longer knows the task"));
    }
    for (auto& [id, group] : groups_) {
      group->buffer.OnReportAck();
      group->requests->deliveries().OnReportAck();
      group->requests->OnReportAck(message.ack());
    }
    ServeAll();
  }

  void OnTick(TimePoint now) override {
    for (auto next = groups_.begin(); next != groups_.end();) {
      const auto& [id, group] = *next++;
      group->buffer.OnTick(now);
      if (dispatcher_ != service::LinkId::kNone) group->last_needed = now;
      if (now - group->last_needed > service::kDefaultJobTimeout) {
        Close(id, Unavailable("the dispatcher is down"));
      }
    }
    ServeAll();
    // The sooner the gateway learns of acknowledgements, the fewer elements a death repeats.
    const auto has_changed = [](const auto& entry) {
      return entry.second->requests->deliveries().changed();
    };
    if (std::ranges::any_of(groups_, has_changed)) Report();
  }

  void Drain() override {
    leaving_ = true;
    if (dispatcher_ == service::LinkId::kNone) SetUnreserved(false);
    Report();
  }
  bool drained() const override { return groups_.empty(); }

  bool HasJob(uint64_t number) const override {
    return std::ranges::any_of(
        groups_, [&](const auto& entry) { return entry.second->buffer.job_number() == number; });
  }

 private:
  struct TaskGroup {
    TaskGroup(TaskGroupHandler& handler, int64_t id, const gateway::Assignment::Setup& setup,
              std::vector<Element> constants)
        : iteration(setup.iteration()),
          tasks(setup.tasks()),
          ids(CountTaskIds(tasks, setup.consumers() > 0)),
          buffer(*handler.worker_, setup, std::move(constants),
                 [&handler, id] { handler.Serve(id); }),
          requests(setup.consumers() > 0 ? MakeCoordinatedQueue(buffer, setup.consumers())
                   : setup.cached()      ? MakeCrossTrainerCache(buffer, handler.budget_)
                                         : std::make_unique<FirstComeQueue>(buffer)),
          last_needed(handler.worker_->loop.Now()) {}

    int64_t iteration;
    uint32_t tasks;  // For each client.
    uint32_t ids;    // How many task ids it covers.
    PrefetchBuffer buffer;
    std::unique_ptr<RequestQueue> requests;
    TimePoint last_needed;  // When a client last called, or the dispatcher was last connected.
  };

  struct ClosedGroup {
    uint32_t ids = 0;
    Status status;
  };

  // The last group whose first id is at most `task`, or end().
  template <typename Groups>
  static auto AtOrBefore(Groups& groups, int64_t task) {
    const auto after = groups.upper_bound(task);
    return after == groups.begin() ? groups.end() : std::prev(after);
  }

  void OnCall(rpc::UnaryCallPtr call) override {
    if (call->method() != kGetElement) {
      return call->Fail(Error(StatusCode::kUnimplemented, "this is a worker, and has no ",
                              Quoted(call->method()), "; give clients the dispatcher's address"),
                        {});
    }
    auto request = RequestOf<stock_data::ElementRequest>(*call);
    if (!request.ok()) return call->Fail(request.status(), {});
    Waiter waiter{std::move(call), *std::move(request)};
    to_loop_([this, waiter = std::move(waiter)]() mutable { Receive(std::move(waiter)); });
  }

  void Receive(Waiter waiter) {
    const int64_t task = waiter.request.task();
    if (const auto open = AtOrBefore(groups_, task);
        open != groups_.end() && task - open->first < open->second->ids) {
      waiter.client = (task - open->first) / open->second->tasks;
      open->second->last_needed = waiter.since = worker_->loop.Now();
      open->second->requests->Add(std::move(waiter));
      return Serve(open->first);
    }
    // A client may hear of a task before its worker does.
    const auto closed = AtOrBefore(closed_, task);
    const bool was_here = closed != closed_.end() && task - closed->first < closed->second.ids;
    Reject(*waiter.call, waiter.request,
           was_here ? closed->second.status : Unavailable("the worker has no task ", task));
  }

  void OnAssignment(const gateway::Assignment& assignment, std::vector<Element> constants) {
    const int64_t id = assignment.group();
    if (assignment.has_closed()) return Close(id, service::FromFault(assignment.closed()));
    if (assignment.has_setup()) {
      groups_[id] =
          std::make_unique<TaskGroup>(*this, id, assignment.setup(), std::move(constants));
      Log(LogLevel::kInfo, absl::StrCat("opened tf.data task ", id));
    }
    const auto found = groups_.find(id);
    if (found == groups_.end()) return;
    found->second->buffer.OnAssignment(assignment);
    found->second->requests->OnAssignment(assignment);
    Serve(id);
  }

  void Close(int64_t id, const Status& status) {
    const auto node = groups_.extract(id);
    if (!node) return;
    node.mapped()->requests->Close(status);
    if (closed_.size() == kClosedGroupsMax) closed_.erase(closed_.begin());
    closed_[id] = {node.mapped()->ids, status};
    Log(LogLevel::kInfo, absl::StrCat("freed tf.data task ", id));
  }

  void Serve(int64_t id) {
    const auto found = groups_.find(id);
    if (found == groups_.end()) return;
    TaskGroup& group = *found->second;
    if (leaving_) group.requests->Drain();
    group.requests->Serve(worker_->loop.Now());
    group.buffer.Refill();
    if (!group.requests->empty()) {
      group.requests->Guard(
          [this, id, to_loop = to_loop_](const Status&) { to_loop([this, id] { Serve(id); }); });
    }
    if (group.buffer.ShouldReport() || group.requests->ShouldReport() ||
        group.requests->deliveries().has_returns())
      Report();
  }

  void ServeAll() {
    for (const auto& [id, group] : groups_) Serve(id);
    if (leaving_ && !told_leaving_) Report();
  }

  void Report() {
    if (dispatcher_ == service::LinkId::kNone || std::exchange(reporting_, true)) return;
    gateway::AdapterMessage message;
    gateway::Report& report = *message.mutable_report();
    report.set_first(!std::exchange(greeted_, true));
    report.set_leaving(leaving_);
    told_leaving_ = leaving_;
    for (const auto& [id, group] : groups_) {
      if (report.first()) report.add_groups(id);
      group->buffer.AddUpdates(report);
      gateway::Report::DeliveryChanges changes;
      group->requests->AddToReport(report, changes);
      if (!group->requests->deliveries().changed() && changes.trainers().empty()) continue;
      changes.set_iteration(group->iteration);
      changes.set_group(id);
      group->requests->deliveries().AddChanges(changes);
      *report.add_changes() = std::move(changes);
    }
    worker_->loop.Send(dispatcher_, ToPacket(message));
  }

  const rpc::Trust trust_;
  service::WorkerContext* worker_ = nullptr;
  std::function<void(std::function<void()>)> to_loop_;
  // Only the loop's thread uses the rest.
  CacheBudget budget_;
  std::map<int64_t, std::unique_ptr<TaskGroup>> groups_;
  std::map<int64_t, ClosedGroup> closed_;
  service::LinkId dispatcher_ = service::LinkId::kNone;
  bool may_be_alive_ = false;  // The disconnected dispatcher may still be running.
  bool greeted_ = false;
  bool reporting_ = false;  // A ReportAck is awaited.
  bool leaving_ = false;
  bool told_leaving_ = false;
  bool told_waiting_ = false;
};

}  // namespace

std::unique_ptr<service::WorkerAdapter> MakeWorkerAdapter(rpc::Trust trust, size_t cache_bytes) {
  return std::make_unique<TaskGroupHandler>(std::move(trust), cache_bytes);
}

}  // namespace headrace::compat::tf_data
