// The interface through which a dispatcher and its workers serve another system's protocol. compat/
// implements it. Each half runs on its server's event loop, and the two exchange Header.adapter
// packets over the worker's link to the dispatcher, so they agree with the pool on who is alive.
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

  // The gRPC calls that the server's port should pass to it. They may still arrive after Stop.
  virtual rpc::StockService stock_service() = 0;
  virtual void OnTick(TimePoint now) = 0;
  // Called after the loop has ended. It must release its open calls and all that it has borrowed.
  virtual void Stop() = 0;
};

class DispatcherAdapter : public Adapter {
 public:
  // Called before the loop starts. Borrows both until Stop.
  virtual Status Start(EventLoop& loop, WorkerPool& pool) = 0;
  // `worker` is kNone if the peer is not a worker.
  virtual void OnPacket(LinkId link, WorkerId worker, Packet packet) = 0;

  struct Jobs {
    uint32_t running = 0;  // Those that have a client.
    uint64_t started = 0;
  };
  // Called at every tick.
  virtual Jobs CountJobs() const { return {}; }
  // Adds the adapter's jobs to the dispatcher's status.
  virtual void Describe(v1::PoolStatus& /*status*/) const {}
};

class WorkerAdapter : public Adapter {
 public:
  // Called before the loop starts. Borrows `worker` until Stop.
  virtual void Start(WorkerContext& worker) = 0;
  virtual void OnJoined(LinkId dispatcher) = 0;
  // The link to the dispatcher has closed, or a dial has failed.
  virtual void OnLost(bool by_silence) = 0;
  virtual void OnPacket(Packet packet) = 0;
  // The worker stays in the pool until the adapter is drained.
  virtual void Drain() = 0;
  virtual bool drained() const = 0;
  // Whether it still needs the job with this JobContext::number.
  virtual bool HasJob(uint64_t number) const = 0;
};

}  // namespace headrace::service
