#pragma once

#include "headrace/coordination/coordinator/barriers.h"
#include "headrace/coordination/coordinator/hall.h"

namespace headrace::coordination {

// Says whom the held calls wait for: now and then while they last, and when they time out.
class Waits {
 public:
  Waits(Hall& hall, const Barriers& barriers) : hall_(hall), barriers_(barriers) {}

  void OnTick();

 private:
  // The missing tasks, described. Many calls wait for the same ones, so a tick keeps them by cause.
  using Causes = std::map<std::string, v1::Failure>;

  // As in "waiting for ...".
  static std::string Subject(const Call& call);
  const v1::Failure& Cause(const Call& call, Causes& causes) const;
  void Note(const std::vector<const Call*>& calls, Causes& causes);

  Hall& hall_;
  const Barriers& barriers_;
  std::map<std::string, TimePoint> next_notes_;  // By subject.
};

}  // namespace headrace::coordination
