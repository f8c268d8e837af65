#pragma once

#include <map>
#include <string>
#include <vector>

#include "headrace/service/dispatcher_link.h"
#include "headrace/service/reader/network.h"

namespace headrace::service {

// Keeps a reader attached to its dispatcher, and records which other ranks of the job are gone. If
// the dispatcher is preempted, it dials again with back-off. Any other failure is returned, and
// ends the reader. Not thread-safe. Borrows its reference arguments.
class ReaderRegistration {
 public:
  ReaderRegistration(v1::Attach attach, Network& network, EventLoop& loop, uint64_t seed);

  LinkId link() const { return link_.id(); }
  Duration timeout() const { return link_.timeout(); }
  // Whether the dispatcher has ever answered.
  bool reached() const { return reached_; }
  // Whether the dispatcher accepts the reader's requests now.
  bool attached() const { return attached_; }
  bool in_group() const { return hello_.attach().group_case() != v1::Attach::GROUP_NOT_SET; }

  void OnPacket(const v1::Header& header, std::vector<std::string>& warnings);
  Status OnClosed(const Status& reason);
  Status OnTick();

  // Fails if another rank of a coordinated job is gone and has not taken this step.
  Status CheckRound(uint64_t epoch, uint64_t step) const;
  // Completes "waiting for ..." while the reader is not attached.
  std::string Explain() const;

 private:
  v1::Header hello_;
  std::string name_;
  DispatcherLink link_;
  bool reached_ = false;
  bool attached_ = false;
  Status failure_;
  std::map<uint32_t, v1::Absence> absent_;  // By rank.
};

}  // namespace headrace::service
