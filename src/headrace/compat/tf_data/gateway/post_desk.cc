// Keeps a worker's posts: takes the gateway's orders, reports to it, and answers GetElement.
#include "headrace/base/log.h"
#include "headrace/compat/tf_data/gateway/adapters.h"
#include "headrace/compat/tf_data/gateway/counter.h"

namespace headrace::compat::tf_data {
namespace {

constexpr size_t kClosedPostsMax = 1 << 12;

class PostDesk final : public service::WorkerAdapter, private rpc::UnaryService {
 public:
  PostDesk(rpc::Trust trust, size_t cache_bytes)
      : trust_(std::move(trust)), space_{.bytes = cache_bytes} {}

  rpc::Guests guests() override { return {this, kMethodPrefix, trust_}; }

  void Start(service::Workshop& shop) override {
    shop_ = &shop;
    to_loop_ = shop.board.Poster();
  }
  void Stop() override { posts_.clear(); }

  void OnJoined(service::LinkId dispatcher) override {
    if (trust_.empty()) return;
    dispatcher_ = dispatcher;
    greeted_ = reporting_ = told_leaving_ = told_waiting_ = false;
    SetUnreserved(false);
    for (auto& [id, post] : posts_) post->deliveries.ReportAfresh();
    Report();
  }

  // A link that has only closed may mean that the lanes have been given to others. If the next dial
  // fails too, the dispatcher is taken to be down. One that fell silent may merely be frozen or out
  // of reach, and will then go on from the last report, as will any that this worker cannot wait
  // for.
  void OnLost(bool by_silence) override {
    if (std::exchange(dispatcher_, service::LinkId::kNone) != service::LinkId::kNone) {
      may_be_alive_ = by_silence;
    } else if (!may_be_alive_ && !leaving_) {
      SetUnreserved(true);
    } else if (!std::exchange(told_waiting_, true) && !posts_.empty()) {
      Log(LogLevel::kWarning,
          "without its dispatcher, this worker serves stock clients only what it has reserved");
    }
  }

  void SetUnreserved(bool unreserved) {
    for (auto& [id, post] : posts_) post->supply.SetUnreserved(unreserved);
  }

  void OnPacket(service::Packet packet) override {
    gateway::Note note;
    if (!note.ParseFromString(packet.header.adapter())) return;
    if (note.has_orders()) return Obey(note.orders(), std::move(packet.elements));
    reporting_ = false;
    for (const int64_t id : note.receipt().unknown_posts()) {
      Close(id, Unavailable("the dispatcher no longer knows the task"));
    }
    for (auto& [id, post] : posts_) {
      post->supply.OnReceipt();
      post->deliveries.OnReceipt();
      post->counter->OnReceipt(note.receipt());
    }
    ServeAll();
  }

  void OnTick(TimePoint now) override {
    for (auto next = posts_.begin(); next != posts_.end();) {
      const auto& [id, post] = *next++;
      post->supply.OnTick(now);
      if (dispatcher_ != service::LinkId::kNone) post->last_needed = now;
      if (now - post->last_needed > service::kDefaultJobTimeout) {
        Close(id, Unavailable("the dispatcher is down"));
      }
    }
    ServeAll();
    // The sooner the gateway hears of acknowledgements, the less a death repeats.
    const auto has_changed = [](const auto& entry) { return entry.second->deliveries.changed(); };
    if (std::ranges::any_of(posts_, has_changed)) Report();
  }

  void Drain() override {
    leaving_ = true;
    if (dispatcher_ == service::LinkId::kNone) SetUnreserved(false);
    Report();
  }
  bool drained() const override { return posts_.empty(); }

  bool HasJob(uint64_t number) const override {
    return std::ranges::any_of(
        posts_, [&](const auto& entry) { return entry.second->supply.job_number() == number; });
  }

 private:
  struct Post {
    Post(PostDesk& desk, int64_t id, const gateway::Orders::Opening& opening,
         std::vector<Element> constants)
        : iteration(opening.iteration()),
          tasks(opening.tasks()),
          ids(CountTaskIds(tasks, opening.consumers() > 0)),
          supply(*desk.shop_, opening, std::move(constants), [&desk, id] { desk.Serve(id); }),
          counter(opening.consumers() > 0 ? MakeRounds(supply, deliveries, opening.consumers())
                  : opening.cached()      ? MakeWindow(supply, deliveries, desk.space_)
                                          : MakeQueue(supply, deliveries)),
          last_needed(desk.shop_->board.Now()) {}

    int64_t iteration;
    uint32_t tasks;  // For each client.
    uint32_t ids;
    Supply supply;
    Deliveries deliveries;
    std::unique_ptr<Counter> counter;
    TimePoint last_needed;  // By a client, or by a dispatcher that is up.
  };

  struct ClosedPost {
    uint32_t ids = 0;
    Status status;
  };

  // The entry of the last post that begins at or before the task, or the end.
  template <typename Posts>
  static auto AtOrBefore(Posts& posts, int64_t task) {
    const auto after = posts.upper_bound(task);
    return after == posts.begin() ? posts.end() : std::prev(after);
  }

  void OnCall(rpc::UnaryCallPtr call) override {
    if (call->method() != kGetElement) {
      return call->Fail(Error(StatusCode::kUnimplemented, "this is a worker, and has no ",
                              Quoted(call->method()), "; give clients the dispatcher's address"),
                        {});
    }
    Waiter waiter{.call = std::move(call)};
    if (const Status status = Parse(*waiter.call, waiter.request); !status.ok()) {
      return waiter.call->Fail(status, {});
    }
    to_loop_([this, waiter = std::move(waiter)]() mutable { Receive(std::move(waiter)); });
  }

  void Receive(Waiter waiter) {
    const int64_t task = waiter.request.task();
    if (const auto open = AtOrBefore(posts_, task);
        open != posts_.end() && task - open->first < open->second->ids) {
      waiter.client = (task - open->first) / open->second->tasks;
      open->second->last_needed = waiter.since = shop_->board.Now();
      open->second->counter->Add(std::move(waiter));
      return Serve(open->first);
    }
    // A client may hear of a task before its worker does.
    const auto closed = AtOrBefore(closed_, task);
    const bool was_here = closed != closed_.end() && task - closed->first < closed->second.ids;
    TurnAway(*waiter.call, waiter.request,
             was_here ? closed->second.status : Unavailable("the worker has no task ", task));
  }

  void Obey(const gateway::Orders& orders, std::vector<Element> constants) {
    const int64_t id = orders.post();
    if (orders.has_closed()) return Close(id, service::FromFault(orders.closed()));
    if (orders.has_opening()) {
      posts_[id] = std::make_unique<Post>(*this, id, orders.opening(), std::move(constants));
      Log(LogLevel::kInfo, absl::StrCat("opened tf.data task ", id));
    }
    const auto found = posts_.find(id);
    if (found == posts_.end()) return;
    found->second->supply.Obey(orders);
    found->second->counter->Obey(orders);
    Serve(id);
  }

  void Close(int64_t id, const Status& status) {
    const auto node = posts_.extract(id);
    if (!node) return;
    node.mapped()->counter->Close(status);
    if (closed_.size() == kClosedPostsMax) closed_.erase(closed_.begin());
    closed_[id] = {node.mapped()->ids, status};
    Log(LogLevel::kInfo, absl::StrCat("freed tf.data task ", id));
  }

  void Serve(int64_t id) {
    const auto found = posts_.find(id);
    if (found == posts_.end()) return;
    Post& post = *found->second;
    if (leaving_) post.counter->Drain();
    post.counter->Serve(shop_->board.Now());
    post.supply.Refill();
    if (!post.counter->empty()) {
      post.counter->Guard(
          [this, id, to_loop = to_loop_](const Status&) { to_loop([this, id] { Serve(id); }); });
    }
    if (post.supply.HasNews() || post.counter->HasNews() || post.deliveries.has_returns()) Report();
  }

  void ServeAll() {
    for (const auto& [id, post] : posts_) Serve(id);
    if (leaving_ && !told_leaving_) Report();
  }

  void Report() {
    if (dispatcher_ == service::LinkId::kNone || std::exchange(reporting_, true)) return;
    gateway::Note note;
    gateway::Report& report = *note.mutable_report();
    report.set_first(!std::exchange(greeted_, true));
    report.set_leaving(leaving_);
    told_leaving_ = leaving_;
    for (const auto& [id, post] : posts_) {
      if (report.first()) report.add_posts(id);
      post->supply.AddMarks(report);
      gateway::Report::Acks acks;
      post->counter->AddNews(report, acks);
      if (!post->deliveries.changed() && acks.trainers().empty()) continue;
      acks.set_iteration(post->iteration);
      acks.set_post(id);
      post->deliveries.AddChanges(acks);
      *report.add_acks() = std::move(acks);
    }
    shop_->board.Send(dispatcher_, ToPacket(note));
  }

  const rpc::Trust trust_;
  service::Workshop* shop_ = nullptr;
  std::function<void(std::function<void()>)> to_loop_;
  // The rest is the loop's.
  WindowSpace space_;
  std::map<int64_t, std::unique_ptr<Post>> posts_;
  std::map<int64_t, ClosedPost> closed_;
  service::LinkId dispatcher_ = service::LinkId::kNone;
  bool may_be_alive_ = false;  // The dispatcher, while there is no link to it.
  bool greeted_ = false;
  bool reporting_ = false;  // A receipt is awaited.
  bool leaving_ = false;
  bool told_leaving_ = false;
  bool told_waiting_ = false;
};

}  // namespace

std::unique_ptr<service::WorkerAdapter> MakeWorkerAdapter(rpc::Trust trust, size_t cache_bytes) {
  return std::make_unique<PostDesk>(std::move(trust), cache_bytes);
}

}  // namespace headrace::compat::tf_data
