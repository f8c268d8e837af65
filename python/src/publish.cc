// Publishing a pipeline for stock TensorFlow clients.
#include "headrace/compat/tf_data/gateway/publish.h"

#include <nanobind/stl/string.h>

#include "bindings.h"
#include "blocking.h"
#include "job.h"

namespace headrace::python {

void BindPublish(nb::module_& module) {
  module.def(
      "publish", [](const Job& job, const std::string& service, const rpc::Credentials& credentials,
                    const std::string& name, const nb::bytes& element_spec, double seconds) {
        const Locator dispatcher = Unwrap(Locator::Parse(service));
        const std::string spec(View(element_spec));
        Block(seconds, PlainException, [&](const Wait& wait) {
          return compat::tf_data::Publish(dispatcher, credentials, name, job.spec, spec, wait);
        }).IgnoreError();
      });
}

}  // namespace headrace::python
