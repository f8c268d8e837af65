#include "headrace/ops/trial.h"

#include "headrace/ops/variables.h"

namespace headrace::ops {

Status TryKernel(const Op& op, const std::string& node_name, AttrReader attrs) {
  Variables variables("");
  const Device device{.variables = &variables};
  Setup setup{attrs, node_name, device};
  op.spec.make(setup);
  return attrs.status();
}

}  // namespace headrace::ops
