#pragma once

#include "headrace/coordination/coordinator/barriers.h"
#include "headrace/coordination/coordinator/context.h"

namespace headrace::coordination {

// Times out held calls, and says which tasks they wait for: periodically, and in the timeout's
// error.
class WaitReporter {
 public:
  WaitReporter(CoordinatorContext& context, const Barriers& barriers)
      : context_(context), barriers_(barriers) {}

  void OnTick();

 private:
  // Caches the description of the missing tasks for one tick, since many calls wait for the same.
  using Causes = std::map<std::string, v1::Failure>;

  // Completes the phrase "waiting for ...".
  static std::string Subject(const Call& call);
  const v1::Failure& Cause(const Call& call, Causes& causes) const;
  void SendNotes(const std::vector<const Call*>& calls, Causes& causes);

  CoordinatorContext& context_;
  const Barriers& barriers_;
  std::map<std::string, TimePoint> next_notes_;  // By subject.
};

}  // namespace headrace::coordination
