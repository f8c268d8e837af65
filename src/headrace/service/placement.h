// Which workers a reader may use, and the words for that.
#pragma once

#include <string>

#include "headrace/base/status.h"
#include "headrace/proto/data.pb.h"

namespace headrace::service {

// Each accepts any letter case.
StatusOr<v1::DeploymentMode> ParseDeploymentMode(const std::string& text);
StatusOr<std::string> ParseTag(const std::string& text);

// The canonical form, such as "hybrid".
std::string NameOf(v1::DeploymentMode mode);

// Fails, with the reason, for a worker or a reader that has no place in such a deployment.
Status CheckWorker(const v1::WorkerInfo& worker, v1::DeploymentMode mode);
StatusOr<v1::Attach::Target> ResolveTarget(const v1::Attach& reader, v1::DeploymentMode mode);

// Whether readers with this resolved target use the worker from other hosts. On their own host,
// they use every worker.
bool ServesOtherHosts(const v1::WorkerInfo& worker, v1::Attach::Target target);

}  // namespace headrace::service
