#pragma once

#include <string>

#include "headrace/base/wait.h"
#include "headrace/cluster/locator.h"
#include "headrace/rpc/credentials.h"
#include "headrace/service/reader/job_spec.h"

namespace headrace::compat::tf_data {

// Makes a job's pipeline the dataset `name` of a dispatcher's stock clients. `element_spec` is
// TensorFlow's description of its elements. Dials until the dispatcher answers or `wait` is over.
Status Publish(const Locator& dispatcher, const rpc::Credentials& credentials,
               const std::string& name, const service::JobSpec& spec,
               const std::string& element_spec, const Wait& wait);

}  // namespace headrace::compat::tf_data
