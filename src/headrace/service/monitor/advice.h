// Says in words what would end a wait.
#pragma once

#include <string>

#include "headrace/proto/data.pb.h"
#include "headrace/service/monitor/sizing.h"

namespace headrace::service {

// A worker that takes this many times as long as the others is worth a word.
inline constexpr double kSlowWorkerFactor = 2;

struct Diagnosis {
  Usage usage;
  Limit limit = Limit::kNone;
  uint32_t pool = 0;
  std::string awaited;  // See ReaderReport.
};

// Empty if nobody waits. `findings` has all but the advice.
std::string Advise(const Diagnosis& diagnosis, const v1::Findings& findings);

}  // namespace headrace::service
