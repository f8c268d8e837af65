#pragma once

#include "convert.h"
#include "headrace/pipeline/host.h"

namespace headrace::python {

// Runs a job's Python stages in this process's interpreter.
class PythonHost final : public Host {
 public:
  // `load` makes the stages from the list of the job's code constants.
  explicit PythonHost(nb::object load) : load_(std::move(load)) {}

  StatusOr<Functions> Load(std::span<const Element> code) override;

 private:
  Held load_;
};

// Wraps a headrace._worker.stages.Stage, or anything like one. It needs the GIL.
std::shared_ptr<const Function> MakeFunction(nb::handle stage);

// A function's reader of URLs, as its client in Python holds it. The function owns the reader, so
// the dataset leaves the cache when the job ends, whatever Python keeps alive.
struct WeakUrlReader {
  std::weak_ptr<const UrlReader> urls;
};

// Wraps a headrace._storage.Client. It needs the GIL.
std::shared_ptr<const UrlReader> MakeUrlReader(nb::handle client);

}  // namespace headrace::python
