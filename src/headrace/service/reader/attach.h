#pragma once

#include <string>

#include "headrace/pipeline/plan.h"
#include "headrace/service/reader/job_spec.h"
#include "headrace/service/reader/options.h"

namespace headrace::service {

// What a reader tells the dispatcher about itself and its job. `id` names it within its group.
v1::Attach MakeAttach(const JobSpec& spec, const Plan& plan, const ReadOptions& options,
                      const std::string& job_id, uint64_t id);

}  // namespace headrace::service
