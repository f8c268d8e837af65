// A C++ loader's state. docs/formats.md has the format.
#pragma once

#include <string>

#include "headrace/pipeline/plan.h"
#include "headrace/service/reader/job_spec.h"

namespace headrace {

// Writes the states of one job, and refuses those of others.
class StateCodec {
 public:
  // `spec` has been identified.
  StateCodec(const service::JobSpec& spec, const Plan& plan);

  std::string Save(v1::Bookmark bookmark) const;
  StatusOr<v1::Bookmark> Load(const std::string& bytes, bool moved) const;

 private:
  v1::Pipeline pipeline_;
  v1::LoaderState ours_;
  bool has_plan_v1_;
};

// Whether the state has the source and the stages of `pipeline`, or is too old to tell.
bool MayBeStateOf(const std::string& bytes, const v1::Pipeline& pipeline);

// Whether the state's position is one of version 1 of the planning rules.
bool HasPlanV1(const std::string& bytes);
// How many lanes the state's job had. Zero: none, or it does not tell.
uint32_t LanesOf(const std::string& bytes);

}  // namespace headrace
