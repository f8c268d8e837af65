// Processes, a network and a disk on fake time, all on the caller's thread and decided by one seed.
// For tests.
#pragma once

#include <deque>
#include <list>
#include <memory>
#include <variant>

#include "headrace/base/environment.h"
#include "headrace/journal/journal.h"
#include "headrace/rpc/stream.h"

namespace headrace::rpc {

// How many seeds to try: HEADRACE_SEEDS, or else enough for a few seconds.
uint64_t SeedCount();

class World {
 public:
  class Process final : public Environment {
   public:
    explicit Process(World& world) : world_(world) {}

    TimePoint Now() override;
    uint64_t NewSeed() override { return world_.random_.Next(); }
    Duration BlockingTime(Duration) override { return {}; }
    std::shared_ptr<void> Drive(const std::function<bool()>& step) override;

    bool alive = true;
    TimePoint frozen_until;
    Duration tick_cost{};  // Each look at the clock takes this long.
    Accept accept;         // If it listens.

   private:
    World& world_;
  };

  explicit World(uint64_t seed) : random_(seed) {}

  Random& random() { return random_; }
  TimePoint now() const { return now_; }

  // It lives as long as the world.
  Process& Spawn() { return processes_.emplace_back(*this); }
  // From now on, nothing that it does has any effect, and some of what it has sent is lost.
  void Kill(Process& process);
  // `to` may be null.
  StreamPtr Dial(Process& from, Process* to, EventsPtr events);
  // Loses what is in flight on some link. Its ends hear of that at once, or after a long silence.
  void BreakALink(bool silently);

  // Lets some time pass, in which some threads run and some messages arrive.
  void Step();

 private:
  class End;

  struct Delivery {
    TimePoint due;
    std::variant<Frame, Status> content;
  };

  // One direction of a link.
  struct Pipe {
    Process* from = nullptr;
    Process* to = nullptr;
    EventsPtr receiver;  // Null once it has got OnClosed.
    std::deque<Delivery> in_flight;
    bool closed = false;
    std::weak_ptr<Pipe> back;
  };

  struct Thread {
    Process* process = nullptr;
    std::weak_ptr<std::function<bool()>> step;
  };

  void Post(Pipe& pipe, std::variant<Frame, Status> content, Duration delay);
  // Closes the pipe, and loses a random tail of what is in flight.
  void Break(Pipe& pipe, const Status& reason, Duration delay);
  Duration Latency();

  Random random_;
  TimePoint now_ = TimePoint(std::chrono::hours(1));
  std::list<Process> processes_;
  std::vector<Thread> threads_;
  std::vector<std::shared_ptr<Pipe>> pipes_;
};

// What a journal keeps across the death of its process.
struct Disk {
  std::unique_ptr<Journal> Open(const World::Process& owner);

  Records synced;
  // A faulty disk: it reports its last write as synced, but loses it in a crash.
  bool lies = false;
};

}  // namespace headrace::rpc
