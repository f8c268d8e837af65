// A job's description, as Python makes and inspects it before anything runs.
#pragma once

#include "headrace/pipeline/plan.h"
#include "headrace/service/reader/job_spec.h"
#include "interop.h"

namespace headrace::python {

struct Job {
  explicit Job(service::JobSpec spec_in);

  service::JobSpec spec;
  Plan plan;
};

// Python holds a bookmark as its epoch, its step, and the rest as bytes.
v1::Bookmark ToBookmark(uint64_t epoch, uint64_t step, const nb::bytes& position);
nb::tuple FromBookmark(v1::Bookmark bookmark);

}  // namespace headrace::python
