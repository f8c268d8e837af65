#pragma once

#include "headrace/data/dispatcher/dispatcher.h"
#include "headrace/data/switchboard.h"

namespace headrace::data {

// Runs a Dispatcher on real time and streams, until it is destroyed.
class DispatcherService final : private Switchboard::Handler {
 public:
  explicit DispatcherService(const Dispatcher::Options& options) : dispatcher_(options) {
    board_.Start(*this);
  }
  ~DispatcherService() override {
    board_.Stop(Error(StatusCode::kAborted, "the dispatcher is stopping"));
  }

  rpc::Accept Acceptor() { return board_.Acceptor(); }

 private:
  void OnPacket(LinkId link, Packet packet) override {
    board_.Apply(dispatcher_.OnPacket(link, packet.header, Clock::now()));
  }
  void OnClosed(LinkId link, const Status&) override { board_.Apply(dispatcher_.OnClosed(link)); }
  void OnTick(TimePoint now) override { board_.Apply(dispatcher_.OnTick(now)); }

  Dispatcher dispatcher_;
  Switchboard board_;
};

}  // namespace headrace::data
