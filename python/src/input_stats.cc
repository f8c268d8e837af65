// The figures of stats()["inputs"].
#include "headrace/pipeline/input_stats.h"

#include <nanobind/stl/optional.h>

#include "bindings.h"
#include "convert.h"
#include "job.h"

namespace headrace::python {
namespace {

nb::dict InputsByName(const std::vector<InputStats>& inputs) {
  const nb::str samples("samples");
  const nb::str units("units");
  const nb::str passes("passes");
  nb::dict by_name;
  for (const InputStats& input : inputs) {
    const nb::dict entry;
    entry[samples] = input.samples;
    entry[units] = input.units;
    entry[passes] = input.passes;
    if (!input.inputs.empty()) entry["inputs"] = InputsByName(input.inputs);
    by_name[Text(input.name)] = entry;
  }
  return by_name;
}

}  // namespace

void BindInputStats(nb::module_& module) {
  nb::class_<InputCounter>(module, "InputCounter")
      .def(
          "__init__",
          [](InputCounter* self, const Job& job) {
            new (self) InputCounter(job.spec.job.pipeline().source(), job.plan);
          },
          nb::keep_alive<1, 2>())
      .def("count",
           [](InputCounter& counter, uint64_t epoch, uint64_t step, const nb::bytes& position) {
             return InputsByName(counter.Count(ToBookmark(epoch, step, position)));
           });
}

}  // namespace headrace::python
