#pragma once

#include "headrace/coordination/coordinator/join_handler.h"
#include "headrace/coordination/coordinator/key_handler.h"
#include "headrace/coordination/coordinator/members.h"
#include "headrace/coordination/coordinator/wait_reporter.h"

namespace headrace::v1 {
class RunStatus;
}

namespace headrace::coordination {

// Coordinates the tasks of one run after another, and keeps guests' keys.
// A pure state machine: events and the time go in, effects come out.
class Coordinator {
 public:
  Coordinator(Options options, uint64_t seed)
      : context_(std::move(options), seed),
        barriers_(context_),
        members_(context_, barriers_),
        joins_(context_, members_),
        keys_(context_),
        wait_reporter_(context_, barriers_) {}

  // Called first, with what the journal holds. That must then be replaced by a snapshot.
  Status Recover(const Records& records, TimePoint now);
  Records Snapshot() const { return context_.state().Snapshot(); }

  Effects OnRequest(LinkId link, v1::Request request, TimePoint now);
  Effects OnClosed(LinkId link, TimePoint now);
  // To be called every kTick.
  Effects OnTick(TimePoint now);

  // Fills in the status report. Its text comes from users, and need not be UTF-8.
  void Describe(TimePoint now, v1::RunStatus& run) const;

 private:
  void Serve(Call call);
  void ServeTask(Call call);
  void Withdraw(CallId id);
  v1::Reply States() const;

  CoordinatorContext context_;
  Barriers barriers_;
  Members members_;
  JoinHandler joins_;
  KeyHandler keys_;
  WaitReporter wait_reporter_;
  uint64_t version_at_tick_ = 0;
};

}  // namespace headrace::coordination
