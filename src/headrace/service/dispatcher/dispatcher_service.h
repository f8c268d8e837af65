#pragma once

#include <functional>
#include <optional>

#include "headrace/journal/committer.h"
#include "headrace/service/adapter.h"
#include "headrace/service/dispatcher/dispatcher.h"
#include "headrace/service/event_loop.h"

namespace headrace::service {

// Runs a Dispatcher on an event loop, with its links and its journal, until this is destroyed.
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
  // Stops serving: closes every present and later link with `reason`.
  void Close(const Status& reason) { loop_.Stop(reason); }
  // Like Close, and also releases the adapter and the journal.
  void Stop();
  // Thread-safe. False after Close or Stop.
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
  std::optional<Committer> committer_;  // Posts to the loop, so it is destroyed first.
};

}  // namespace headrace::service
