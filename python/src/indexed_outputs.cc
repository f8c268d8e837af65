// Single outputs of an indexed pipeline, computed on the calling thread.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string_view.h>

#include "bindings.h"
#include "convert.h"
#include "headrace/pipeline/program.h"
#include "headrace/pipeline/stage_times.h"
#include "job.h"
#include "python_host.h"

namespace headrace::python {
namespace {

class IndexedOutputs {
 public:
  IndexedOutputs(std::string_view json, const nb::list& constants, const nb::list& stages,
                 nb::object codec)
      : codec_(std::move(codec)) {
    const v1::Job job = Unwrap(service::JobSpec::FromJson(json)).job;
    std::vector<Element> elements;
    for (nb::handle constant : constants) {
      elements.push_back(FromPython(constant, codec_, HeapAllocator(), /*borrow=*/true));
    }
    Functions functions;
    for (nb::handle stage : stages) functions.push_back(MakeFunction(stage));
    program_ = Unwrap(Program::Build(job.pipeline(), job.division(), elements, functions), codec_);
  }

  template <Contents kContents>
  nb::object Get(uint64_t index) {
    const WithoutStopwatch untimed;
    const Context context{.threads = no_threads_,
                          .scratch = HeapAllocator(),
                          .output = HeapAllocator(),
                          .contents = kContents};
    const Output output =
        Unwrap(WithoutGil([&] { return program_->Compute(index, context); }), codec_);
    return ToPython(output.value, codec_);
  }

 private:
  nb::object codec_;
  ThreadPool no_threads_{"", 0};
  std::unique_ptr<const Program> program_;
};

std::optional<uint64_t> CountOutputs(std::string_view json) {
  const Plan plan = Job(Unwrap(service::JobSpec::FromJson(json))).plan;
  return plan.indexed() ? plan.outputs : std::nullopt;
}

// Also without random access, where the length may still be known.
std::optional<uint64_t> LengthOf(std::string_view json) {
  return Job(Unwrap(service::JobSpec::FromJson(json))).plan.outputs;
}

}  // namespace

void BindIndexedOutputs(nb::module_& module) {
  nb::class_<IndexedOutputs>(module, "IndexedOutputs")
      .def(nb::init<std::string_view, const nb::list&, const nb::list&, nb::object>())
      .def("get", &IndexedOutputs::Get<Contents::kData>)
      .def("trace", &IndexedOutputs::Get<Contents::kProvenance>);
  module.def("count_outputs", &CountOutputs);
  module.def("length_of", &LengthOf);
}

}  // namespace headrace::python
