#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "headrace/journal/committer.h"
#include "headrace/service/adapter.h"
#include "headrace/service/dispatcher/dispatcher.h"
#include "headrace/service/event_loop.h"

namespace headrace::service {

// Runs a Dispatcher on a clock, streams and a journal, until it is destroyed.
class DispatcherService final : private EventLoop::Handler {
 public:
  explicit DispatcherService(const Dispatcher::Options& options,
                             Environment& environment = Environment::Real())
      : environment_(environment), dispatcher_(options), loop_(environment) {}
  ~DispatcherService() override { Stop(); }

  // Recovers what the journal holds, and starts serving. Without a journal it cannot fail.
  // Borrows `adapter`, which may be null.
  Status Start(Durability durability, DispatcherAdapter* adapter = nullptr);
  rpc::Accept Acceptor() { return loop_.Acceptor(); }
  // Serves no more: closes every link with `reason`, also those that come later.
  void Close(const Status& reason) { loop_.Stop(reason); }
  // The same, and lets go of the adapter and the journal.
  void Stop();
  // Thread-safe. False once it serves no more.
  bool Describe(v1::PoolStatus& status);

 private:
  void OnPacket(LinkId link, Packet packet) override;
  void OnClosed(LinkId link, const Status& reason) override;
  void OnTick(TimePoint now) override;
  void CountAdapterJobs();
  void Execute(Decision decision);

  Environment& environment_;
  Dispatcher dispatcher_;
  DispatcherAdapter* adapter_ = nullptr;
  std::function<void(const Status&)> on_failure_;
  EventLoop loop_;
  std::optional<Committer> committer_;  // Posts to the switchboard, so it is destroyed first.
};

}  // namespace headrace::service
