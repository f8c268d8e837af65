#pragma once

#include <future>

#include "headrace/base/clock.h"
#include "headrace/service/reader/job_spec.h"

namespace headrace::service {

// Identifies a job's data (see pipeline/identity.h) on a thread that nobody has to wait for, since
// storage may never answer. Thread-safe.
class Identification {
 public:
  explicit Identification(JobSpec spec);

  // The job with its identity. DeadlineExceeded says what is awaited, and the call may be made
  // again.
  StatusOr<JobSpec> Await(TimePoint deadline) const;

 private:
  std::shared_future<StatusOr<JobSpec>> result_;
};

}  // namespace headrace::service
