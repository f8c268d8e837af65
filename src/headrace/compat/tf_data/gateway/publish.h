#pragma once

#include <string>

#include "headrace/base/wait.h"
#include "headrace/cluster/locator.h"
#include "headrace/rpc/credentials.h"
#include "headrace/service/reader/job_spec.h"

namespace headrace::compat::tf_data {

// Publishes a job's pipeline to a dispatcher's stock clients, as the dataset `name`. `element_spec`
// is TensorFlow's description of its elements. Dials until it is answered or `wait` is over.
Status Publish(const Locator& dispatcher, const rpc::Credentials& credentials,
               const std::string& name, const service::JobSpec& spec,
               const std::string& element_spec, const Wait& wait);

}  // namespace headrace::compat::tf_data
