#pragma once

#include <functional>
#include <string>

#include "headrace/service/dispatcher_link.h"

namespace headrace::service {

// Keeps a worker registered in a dispatcher's pool. Used on the event loop.
class WorkerRegistration {
 public:
  struct Options {
    v1::WorkerInfo info;
    std::string dispatcher;  // As a Locator writes it.
    rpc::Dial dial;
    // Called, on the loop, if the dispatcher refuses this worker for good.
    std::function<void(const Status&)> on_refused;
    // Called, on the loop, whenever the link closes or a dial fails.
    std::function<void(bool by_silence)> on_lost;
  };

  WorkerRegistration(Options options, EventLoop& loop);

  const Options& options() const { return options_; }
  LinkId link() const { return link_.id(); }

  void OnPacket(const v1::Header& header);
  void OnClosed(const Status& reason, bool by_silence = false);
  void OnTick();
  // Leaves the pool for good.
  void Leave();
  // Fails if the reader meant to reach another worker that advertises the same address.
  Status CheckIsMeant(const v1::Open& open) const;

 private:
  void WarnOfLoopback();

  const Options options_;
  EventLoop& loop_;
  DispatcherLink link_;
  v1::Header join_;
  bool ended_ = false;
  bool warned_of_loopback_ = false;
  TimePoint next_log_;
};

}  // namespace headrace::service
