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
  End(World& world, std::shared_ptr<Wire> wire) : world_(world), wire_(std::move(wire)) {}

  void Send(Frame frame) override { world_.Post(*wire_, std::move(frame), world_.Latency()); }
  void Close(const Status& reason) override {
    // As over gRPC, the reason is lost if a message was in its way.
    const Status cancelled = Error(StatusCode::kCancelled, "cancelled");
    world_.Sever(*wire_, wire_->flights.empty() ? reason : cancelled, world_.Latency());
  }

 private:
  World& world_;
  std::shared_ptr<Wire> wire_;
};

Duration World::Latency() {
  return random_.Below(50) == 0 ? milliseconds(random_.Below(300))
                                : microseconds(random_.Below(3000));
}

void World::Post(Wire& wire, std::variant<Frame, Status> content, Duration delay) {
  if (!wire.closed) wire.flights.push_back({now_ + delay, std::move(content)});
}

void World::Sever(Wire& wire, const Status& reason, Duration delay) {
  if (wire.closed) return;
  wire.flights.resize(random_.Below(wire.flights.size() + 1));
  Post(wire, reason, delay);
  wire.closed = true;
}

StreamPtr World::Dial(Process& from, Process* to, EventsPtr events) {
  const auto out = wires_.emplace_back(std::make_shared<Wire>(Wire{&from, to}));
  const auto in = wires_.emplace_back(std::make_shared<Wire>(Wire{to, &from, std::move(events)}));
  out->back = in;
  in->back = out;
  if (from.alive && to && to->alive) {
    out->receiver = to->accept(std::make_shared<End>(*this, in));
  } else {
    out->closed = true;
    Sever(*in, Unavailable("connection refused"), Latency());
  }
  return std::make_shared<End>(*this, out);
}

void World::Kill(Process& process) {
  process.alive = false;
  process.accept = nullptr;
  for (const auto& wire : wires_) {
    if (wire->from == &process) Sever(*wire, Unavailable("connection reset"), Latency());
  }
}

void World::BreakALink(bool silently) {
  if (wires_.empty()) return;
  Wire& wire = *wires_[random_.Below(wires_.size())];
  for (Wire* each : {&wire, wire.back.lock().get()}) {
    if (each) Sever(*each, Unavailable("the link broke"), silently ? kKeepAlive : Latency());
  }
}

void World::Step() {
  bool busy = false;
  for (const auto& wire : wires_) {
    if (wire->to && !wire->to->alive) wire->receiver = nullptr;
    if (!wire->receiver || now_ < wire->to->frozen_until) continue;
    for (; !wire->flights.empty() && wire->flights.front().due <= now_; wire->flights.pop_front()) {
      busy = true;
      auto& content = wire->flights.front().content;
      if (auto* frame = std::get_if<Frame>(&content)) {
        wire->receiver->OnFrame(std::move(*frame));
      } else {
        std::exchange(wire->receiver, nullptr)->OnClosed(std::get<Status>(content));
      }
    }
  }
  std::erase_if(wires_, [](const auto& wire) { return !wire->receiver; });
  std::erase_if(threads_, [](const Thread& thread) { return thread.step.expired(); });
  for (size_t turns = 2 * threads_.size(); turns > 0; --turns) {
    const Thread thread = threads_[random_.Below(threads_.size())];
    const auto step = thread.step.lock();
    if (step && now_ >= thread.process->frozen_until) busy |= (*step)();
  }
  now_ += microseconds(random_.Below(busy ? 2000 : 20'000));
}

}  // namespace headrace::rpc
