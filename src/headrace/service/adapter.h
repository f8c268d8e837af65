// How another system's protocol is served by a dispatcher and its workers. Filled in from above.
//
// The two halves run on their servers' loops, and talk through Header.adapter on the link by which
// the worker has joined. So they share the pool's idea of who is alive.
#pragma once

#include "headrace/base/clock.h"
#include "headrace/rpc/unary.h"
#include "headrace/service/packet.h"

namespace headrace::v1 {
class PoolStatus;
}

namespace headrace::service {

class WorkerPool;
class EventLoop;
struct WorkerContext;

class Adapter {
 public:
  virtual ~Adapter() = default;

  // The calls that it wants from the server's port. They may still come after Stop.
  virtual rpc::Guests guests() = 0;
  virtual void OnTick(TimePoint now) = 0;
  // Called once the loop has ended. It must let go of its calls and of what it has borrowed.
  virtual void Stop() = 0;
};

class DispatcherAdapter : public Adapter {
 public:
  // Called before the loop starts. Borrows both until Stop.
  virtual Status Start(EventLoop& loop, WorkerPool& pool) = 0;
  // `worker` is kNone if the link is no worker's.
  virtual void OnPacket(LinkId link, WorkerId worker, Packet packet) = 0;

  struct Jobs {
    uint32_t running = 0;  // Those that have a client.
    uint64_t started = 0;
  };
  // Called at every tick.
  virtual Jobs CountJobs() const { return {}; }
  // Adds to what the dispatcher has told of itself.
  virtual void Describe(v1::PoolStatus& /*status*/) const {}
};

class WorkerAdapter : public Adapter {
 public:
  // Called before the loop starts. Borrows `shop` until Stop.
  virtual void Start(WorkerContext& worker) = 0;
  virtual void OnJoined(LinkId dispatcher) = 0;
  // The link to the dispatcher has closed, or a dial has failed.
  virtual void OnLost(bool by_silence) = 0;
  virtual void OnPacket(Packet packet) = 0;
  // The worker stays in the pool until the adapter is drained.
  virtual void Drain() = 0;
  virtual bool drained() const = 0;
  // Whether it still needs the bench with this number.
  virtual bool HasJob(uint64_t number) const = 0;
};

}  // namespace headrace::service
