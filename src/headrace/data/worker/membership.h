#pragma once

#include <functional>
#include <string>

#include "headrace/data/switchboard.h"
#include "headrace/rpc/retry.h"

namespace headrace::data {

// Keeps a worker in a dispatcher's pool: dials until it answers, and again whenever it is lost.
// Used on the switchboard's loop.
class Membership {
 public:
  struct Options {
    v1::WorkerInfo info;
    std::string dispatcher;  // For messages.
    rpc::Dial dial;
    // Called, on the loop, if the dispatcher refuses this worker for good.
    std::function<void(const Status&)> on_refused;
  };

  Membership(Options options, Switchboard& board)
      : options_(std::move(options)), board_(board), backoff_(options_.info.id()) {}

  LinkId link() const { return link_; }

  void OnPacket(const v1::Header& header);
  void OnClosed(const Status& reason, TimePoint now);
  void OnTick(TimePoint now);

 private:
  Options options_;
  Switchboard& board_;
  rpc::Backoff backoff_;
  LinkId link_ = LinkId::kNone;
  bool refused_ = false;
  Duration heartbeat_interval_{};
  TimePoint next_heartbeat_ = TimePoint::max();
  TimePoint next_complaint_;
};

}  // namespace headrace::data
