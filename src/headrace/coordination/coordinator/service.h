#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <optional>

#include "headrace/base/awake_clock.h"
#include "headrace/base/ticker.h"
#include "headrace/coordination/coordinator/coordinator.h"
#include "headrace/journal/committer.h"

namespace headrace::coordination {

// Runs a Coordinator on a clock, streams and a journal. Thread-safe.
//
// It has no event loop. A request is served on the thread that received it, under one lock, and is
// answered from that thread unless the reply must wait for the journal.
class Service {
 public:
  explicit Service(Options options, Environment& environment = Environment::Real());
  // The transport must have stopped calling its streams' events.
  ~Service() { Stop(); }

  // Recovers what the journal holds, and starts serving. The gateway's replies go to `gateway`,
  // which must neither block nor call the service.
  Status Start(Durability durability, std::function<void(v1::Reply)> gateway = {});
  // Closes all streams. Later requests are ignored.
  void Stop();

  rpc::Accept Acceptor();
  // A request from the gateway.
  void Submit(v1::Request request);
  void Describe(v1::RunStatus& run);

 private:
  class Events;

  template <typename Event>
  void Handle(Event event);
  void DeliverLocked(const Effects& effects);

  Environment& environment_;
  std::mutex mutex_;  // Guards all below but the ticker.
  AwakeClock clock_;
  Coordinator coordinator_;
  std::function<void(v1::Reply)> gateway_;
  std::function<void(const Status&)> on_failure_;
  std::unordered_map<LinkId, rpc::StreamPtr> streams_;
  uint64_t last_link_ = static_cast<uint64_t>(LinkId::kGateway);
  size_t commits_under_way_ = 0;
  bool stopped_ = false;
  std::optional<Committer> committer_;
  std::optional<Ticker> ticker_;
};

}  // namespace headrace::coordination
