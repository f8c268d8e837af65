#include "headrace/rpc/simulated_world.h"

#include <cstdlib>

namespace headrace::rpc {
namespace {

using std::chrono::microseconds;
using std::chrono::milliseconds;

// When gRPC's keep-alive gives up on a silent link.
constexpr Duration kKeepAlive = std::chrono::seconds(30);

class DiskJournal final : public Journal {
 public:
  DiskJournal(Disk& disk, const World::Process& owner)
      : disk_(disk), owner_(owner), written_(disk.synced) {}

  std::string Name() const override { return "the simulated journal"; }
  StatusOr<Records> Read() override { return written_; }
  Status Append(const Records& records) override {
    Records all = written_;
    all.insert(all.end(), records.begin(), records.end());
    return Replace(all);
  }
  Status Replace(const Records& records) override {
    if (!owner_.alive) return Unavailable("the power is off");
    disk_.synced = disk_.lies ? written_ : records;
    written_ = records;
    return {};
  }

 private:
  Disk& disk_;
  const World::Process& owner_;
  Records written_;
};

}  // namespace

uint64_t SeedCount() {
  const char* chosen = std::getenv("HEADRACE_SEEDS");
  return chosen ? std::strtoull(chosen, nullptr, 10) : 150;
}

std::unique_ptr<Journal> Disk::Open(const World::Process& owner) {
  return std::make_unique<DiskJournal>(*this, owner);
}

TimePoint World::Process::Now() { return world_.now_ += tick_cost; }

std::shared_ptr<void> World::Process::Drive(const std::function<bool()>& step) {
  auto held = std::make_shared<std::function<bool()>>(step);
  world_.threads_.push_back({this, held});
  return held;
}

class World::End final : public Stream {
 public:
  End(World& world, std::shared_ptr<Pipe> pipe) : world_(world), pipe_(std::move(pipe)) {}

  void Send(Frame frame) override { world_.Post(*pipe_, std::move(frame), world_.Latency()); }
  void Close(const Status& reason) override {
    // As over gRPC, the reason is lost if a message was in its way.
    const Status cancelled = Error(StatusCode::kCancelled, "cancelled");
    world_.Break(*pipe_, pipe_->in_flight.empty() ? reason : cancelled, world_.Latency());
  }

 private:
  World& world_;
  std::shared_ptr<Pipe> pipe_;
};

Duration World::Latency() {
  return random_.Below(50) == 0 ? milliseconds(random_.Below(300))
                                : microseconds(random_.Below(3000));
}

void World::Post(Pipe& pipe, std::variant<Frame, Status> content, Duration delay) {
  if (!pipe.closed) pipe.in_flight.push_back({now_ + delay, std::move(content)});
}

void World::Break(Pipe& pipe, const Status& reason, Duration delay) {
  if (pipe.closed) return;
  pipe.in_flight.resize(random_.Below(pipe.in_flight.size() + 1));
  Post(pipe, reason, delay);
  pipe.closed = true;
}

StreamPtr World::Dial(Process& from, Process* to, EventsPtr events) {
  const auto out = pipes_.emplace_back(std::make_shared<Pipe>(Pipe{&from, to}));
  const auto in = pipes_.emplace_back(std::make_shared<Pipe>(Pipe{to, &from, std::move(events)}));
  out->back = in;
  in->back = out;
  if (from.alive && to && to->alive) {
    out->receiver = to->accept(std::make_shared<End>(*this, in));
  } else {
    out->closed = true;
    Break(*in, Unavailable("connection refused"), Latency());
  }
  return std::make_shared<End>(*this, out);
}

void World::Kill(Process& process) {
  process.alive = false;
  process.accept = nullptr;
  for (const auto& pipe : pipes_) {
    if (pipe->from == &process) Break(*pipe, Unavailable("connection reset"), Latency());
  }
}

void World::BreakALink(bool silently) {
  if (pipes_.empty()) return;
  Pipe& pipe = *pipes_[random_.Below(pipes_.size())];
  for (Pipe* each : {&pipe, pipe.back.lock().get()}) {
    if (each) Break(*each, Unavailable("the link broke"), silently ? kKeepAlive : Latency());
  }
}

void World::Step() {
  bool busy = false;
  for (const auto& pipe : pipes_) {
    if (pipe->to && !pipe->to->alive) pipe->receiver = nullptr;
    if (!pipe->receiver || now_ < pipe->to->frozen_until) continue;
    for (; !pipe->in_flight.empty() && pipe->in_flight.front().due <= now_;
         pipe->in_flight.pop_front()) {
      busy = true;
      auto& content = pipe->in_flight.front().content;
      if (auto* frame = std::get_if<Frame>(&content)) {
        pipe->receiver->OnFrame(std::move(*frame));
      } else {
        std::exchange(pipe->receiver, nullptr)->OnClosed(std::get<Status>(content));
      }
    }
  }
  std::erase_if(pipes_, [](const auto& pipe) { return !pipe->receiver; });
  std::erase_if(threads_, [](const Thread& thread) { return thread.step.expired(); });
  for (size_t turns = 2 * threads_.size(); turns > 0; --turns) {
    const Thread thread = threads_[random_.Below(threads_.size())];
    const auto step = thread.step.lock();
    if (step && now_ >= thread.process->frozen_until) busy |= (*step)();
  }
  now_ += microseconds(random_.Below(busy ? 2000 : 20'000));
}

}  // namespace headrace::rpc
