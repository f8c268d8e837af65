#pragma once

#include <map>
#include <string>
#include <vector>

#include "headrace/service/dispatcher_link.h"
#include "headrace/service/reader/network.h"

namespace headrace::service {

// Keeps a reader attached to its dispatcher, and keeps what that says of the job's other readers.
// A preempted dispatcher is dialled again, with back-off; any other failure is returned, and ends
// the reader. Not thread-safe. Borrows all that it is given.
class ReaderRegistration {
 public:
  ReaderRegistration(v1::Attach attach, Network& network, EventLoop& loop, uint64_t seed);

  LinkId link() const { return link_.id(); }
  Duration timeout() const { return link_.timeout(); }
  // Whether the dispatcher has ever answered.
  bool reached() const { return reached_; }
  // Whether it takes the reader's requests now.
  bool attached() const { return attached_; }
  bool in_group() const { return hello_.attach().group_case() != v1::Attach::GROUP_NOT_SET; }

  void OnPacket(const v1::Header& header, std::vector<std::string>& warnings);
  Status OnClosed(const Status& reason);
  Status OnTick();

  // Fails if a rank of a coordinated job is gone that has not taken this step.
  Status CheckRound(uint64_t epoch, uint64_t step) const;
  // As in "waiting for ...", while it is not attached.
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
