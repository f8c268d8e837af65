#include "headrace/service/event_loop.h"

#include <climits>
#include <condition_variable>
#include <future>
#include <mutex>
#include <unordered_map>

#include "headrace/base/awake_clock.h"
#include "headrace/base/log.h"
#include "headrace/base/thread_pool.h"
#include "headrace/tensor/codec.h"

namespace headrace::service {
namespace {

constexpr Duration kGapMax = 2 * EventLoop::kTick;

StatusOr<Packet> ToPacket(const rpc::Frame& frame) {
  HR_ASSIGN_OR_RETURN(Decoded decoded, Decode(frame));
  Packet packet{.elements = std::move(decoded.elements)};
  if (decoded.header.size() > INT_MAX ||
      !packet.header.ParseFromArray(decoded.header.data(),
                                    static_cast<int>(decoded.header.size()))) {
    return InvalidArgument("malformed message header");
  }
  return packet;
}

}  // namespace

// The loop's state. Streams share it, since they may deliver events after the loop is destroyed.
class EventLoop::Core : public std::enable_shared_from_this<Core> {
 public:
  void Begin(Handler& handler, TimePoint now) {
    handler_ = &handler;
    next_tick_ = now;
    clock_ = AwakeClock(now, kGapMax);
  }

  void Run() {
    while (true) {
      {
        std::unique_lock lock(mutex_);
        changed_.wait_until(lock, next_tick_,
                            [&] { return !stop_reason_.ok() || !tasks_.empty(); });
        if (!stop_reason_.ok()) return;
      }
      Step(Clock::now());
    }
  }

  // False if nothing was due.
  bool Step(TimePoint time) {
    clock_.Advance(time);
    std::vector<std::function<void()>> tasks;
    {
      std::lock_guard lock(mutex_);
      tasks.swap(tasks_);
    }
    for (const auto& task : tasks) task();
    if (time < next_tick_) return !tasks.empty();
    handler_->OnTick(now());
    next_tick_ = time + kTick;
    return true;
  }

  TimePoint now() const { return clock_.now(); }

  void RequestStop(const Status& reason) {
    std::lock_guard lock(mutex_);
    if (stop_reason_.ok()) stop_reason_ = reason;
    changed_.notify_one();
  }

  void CloseAll() {
    std::unique_lock lock(mutex_);
    const auto links = std::exchange(links_, {});
    const auto tasks = std::exchange(tasks_, {});
    lock.unlock();
    for (const auto& [link, stream] : links) stream->Close(stop_reason_);
  }

  void Post(std::function<void()> task) {
    {
      std::lock_guard lock(mutex_);
      if (!stop_reason_.ok()) return;
      tasks_.push_back(std::move(task));
    }
    changed_.notify_one();
  }

  LinkId NewLink() { return static_cast<LinkId>(++last_link_); }
  struct Listener {
    std::function<void(Packet)> on_packet;
    std::function<void(const Status&)> on_closed;
  };
  rpc::EventsPtr EventsOf(LinkId link, std::shared_ptr<const Listener> own = nullptr) {
    return std::make_shared<Events>(shared_from_this(), link, std::move(own));
  }

  void Add(LinkId link, const rpc::StreamPtr& stream) {
    std::unique_lock lock(mutex_);
    if (stop_reason_.ok()) {
      links_[link] = stream;
      return;
    }
    lock.unlock();
    stream->Close(stop_reason_);
  }

  rpc::StreamPtr Find(LinkId link) {
    std::lock_guard lock(mutex_);
    const auto found = links_.find(link);
    return found == links_.end() ? nullptr : found->second;
  }

  // False if the link was closed already.
  bool Close(LinkId link, const Status& reason) {
    std::unique_lock lock(mutex_);
    const auto node = links_.extract(link);
    lock.unlock();
    if (node) node.mapped()->Close(reason);
    return !node.empty();
  }

 private:
  class Events final : public rpc::StreamEvents {
   public:
    Events(std::shared_ptr<Core> core, LinkId link, std::shared_ptr<const Listener> own)
        : core_(std::move(core)), link_(link), own_(std::move(own)) {}

    void OnFrame(rpc::Frame frame) override {
      StatusOr<Packet> packet = ToPacket(frame);
      if (!packet.ok()) return OnClosed(packet.status());
      core_->Post([core = core_.get(), link = link_, own = own_,
                   packet = *std::move(packet)]() mutable {
        if (!core->Find(link)) return;
        own ? own->on_packet(std::move(packet)) : core->handler_->OnPacket(link, std::move(packet));
      });
    }

    void OnClosed(const Status& reason) override {
      core_->Post([core = core_.get(), link = link_, own = own_, reason] {
        if (!core->Close(link, reason)) return;
        own ? own->on_closed(reason) : core->handler_->OnClosed(link, reason);
      });
    }

   private:
    std::shared_ptr<Core> core_;
    LinkId link_;
    std::shared_ptr<const Listener> own_;  // Null if the link's events go to the handler.
  };

  // Only the loop's thread uses these three.
  Handler* handler_ = nullptr;
  TimePoint next_tick_;
  AwakeClock clock_{{}, kGapMax};

  std::atomic<uint64_t> last_link_ = 0;
  std::mutex mutex_;  // Guards all below. No stream is called while it is held.
  std::condition_variable changed_;
  std::vector<std::function<void()>> tasks_;
  std::unordered_map<LinkId, rpc::StreamPtr> links_;
  Status stop_reason_;  // Set once.
};

EventLoop::EventLoop(Environment& environment)
    : environment_(environment), core_(std::make_shared<Core>()) {}

EventLoop::~EventLoop() { Stop(Error(StatusCode::kCancelled, "closed")); }

void EventLoop::Start(Handler& handler) {
  core_->Begin(handler, environment_.Now());
  driven_ = environment_.Drive([this] { return core_->Step(environment_.Now()); });
  if (!driven_) thread_ = NamedThread("headrace-loop", [this] { core_->Run(); });
}

TimePoint EventLoop::Now() const { return core_->now(); }

void EventLoop::Stop(const Status& reason) {
  core_->RequestStop(reason);
  if (thread_.joinable()) thread_.join();
  driven_ = nullptr;
  core_->CloseAll();
}

void EventLoop::Post(std::function<void()> task) { core_->Post(std::move(task)); }

bool EventLoop::Call(const std::function<void()>& task) {
  bool has_run = false;
  // The promise is broken, which also ends the wait, if the task is dropped.
  auto promise = std::make_shared<std::promise<void>>();
  const std::future<void> over = promise->get_future();
  core_->Post([&, promise = std::move(promise)] {
    task();
    has_run = true;
    promise->set_value();
  });
  over.wait();
  return has_run;
}

std::function<void(std::function<void()>)> EventLoop::Poster() {
  return [core = core_](std::function<void()> task) { core->Post(std::move(task)); };
}

rpc::Accept EventLoop::Acceptor(std::function<void(LinkId)> on_accept) {
  return [core = core_, on_accept = std::move(on_accept)](const rpc::StreamPtr& stream) {
    const LinkId link = core->NewLink();
    if (on_accept) core->Post([on_accept, link] { on_accept(link); });
    core->Add(link, stream);
    return core->EventsOf(link);
  };
}

LinkId EventLoop::Dial(const rpc::Dial& dial, std::function<void(Packet)> on_packet,
                       std::function<void(const Status&)> on_closed) {
  const LinkId link = core_->NewLink();
  std::shared_ptr<Core::Listener> own;
  if (on_closed) {
    own = std::make_shared<Core::Listener>(
        Core::Listener{std::move(on_packet), std::move(on_closed)});
  }
  core_->Add(link, dial(core_->EventsOf(link, std::move(own))));
  return link;
}

void EventLoop::Send(LinkId link, const Packet& packet) {
  if (const rpc::StreamPtr stream = core_->Find(link)) {
    stream->Send(Encode(packet.header.SerializeAsString(), packet.elements));
  }
}

void EventLoop::Close(LinkId link, const Status& reason) { core_->Close(link, reason); }

void EventLoop::Apply(const Effects& effects) {
  for (const auto& [link, packet] : effects.send) Send(link, packet);
  for (const auto& [link, reason] : effects.close) Close(link, reason);
  for (const std::string& line : effects.log) Log(LogLevel::kInfo, line);
}

std::shared_ptr<Allocator> EventLoop::AllocatorOf(LinkId link) {
  const rpc::StreamPtr stream = core_->Find(link);
  return stream ? stream->allocator() : nullptr;
}

}  // namespace headrace::service
