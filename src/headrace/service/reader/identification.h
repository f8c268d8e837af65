#pragma once

#include <future>

#include "headrace/base/clock.h"
#include "headrace/service/reader/job_spec.h"

namespace headrace::service {

// Computes the identity of a job's data (pipeline/identity.h) on a detached thread, since storage
// may never answer. Thread-safe.
class Identification {
 public:
  explicit Identification(JobSpec spec);

  // The job, with `data` set. DeadlineExceeded says what is awaited, and the caller may try again.
  StatusOr<JobSpec> Await(TimePoint deadline) const;

 private:
  std::shared_future<StatusOr<JobSpec>> result_;
};

}  // namespace headrace::service
