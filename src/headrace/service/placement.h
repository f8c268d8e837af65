// Which workers a reader may use, given the deployment mode, the workers' tags and its target.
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

// These fail, with the reason, if the deployment mode rules out the worker or the reader.
Status CheckWorker(const v1::WorkerInfo& worker, v1::DeploymentMode mode);
StatusOr<v1::Attach::Target> ResolveTarget(const v1::Attach& reader, v1::DeploymentMode mode);

// Whether readers on other hosts, with this resolved target, may use the worker. A reader may
// always use the workers on its own host.
bool ServesOtherHosts(const v1::WorkerInfo& worker, v1::Attach::Target target);

}  // namespace headrace::service
