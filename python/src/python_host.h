#pragma once

#include "headrace/pipeline/host.h"

namespace headrace::python {

// Runs a worker's Python stages in this process's interpreter, through headrace._stages.
class PythonHost final : public Host {
 public:
  StatusOr<Functions> Load(std::string_view code) override;
};

}  // namespace headrace::python
