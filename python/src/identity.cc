// The identity of a job's data. See pipeline/identity.h.
#include "headrace/pipeline/identity.h"

#include <nanobind/stl/vector.h>

#include "bindings.h"
#include "convert.h"
#include "headrace/pipeline/value_digest.h"
#include "headrace/service/reader/identification.h"
#include "job.h"

namespace headrace::python {
namespace {

constexpr size_t kItemBytes = 16 << 20;

// A string says what is still awaited after `seconds`.
nb::object Await(const service::Identification& identification, double seconds) {
  StatusOr<service::JobSpec> spec =
      WithoutGil([&] { return identification.Await(Clock::now() + FromSeconds(seconds)); });
  if (absl::IsDeadlineExceeded(spec.status())) return Text(Message(spec.status()));
  return nb::cast(Job(Unwrap(std::move(spec))));
}

void CheckData(const Job& job, const nb::bytes& saved, bool moved) {
  v1::DataIdentity identity;
  if (!identity.ParseFromString(Raw(saved)) || !job.spec.data) {
    return Check(InvalidArgument("the state is damaged: its data's identity cannot be read"));
  }
  Check(CheckSameData(identity, *job.spec.data, job.spec.job.pipeline(), moved));
}

// Takes about 16 MiB of the items, from the first to the last.
nb::tuple DigestItems(nb::handle items, nb::handle codec) {
  v1::ValueDigest digest;
  const std::vector<uint64_t> numbers = SampledNumbers(nb::len(items));
  for (size_t i = 0; i < numbers.size();) {
    const Element item = FromPython(items[nb::int_(numbers[i])], codec, HeapAllocator(), true);
    AddToDigest(item, digest);
    i += 1 + std::min(item.ByteSize(), kItemBytes) * numbers.size() / kItemBytes;
  }
  return nb::make_tuple(digest.contents(), digest.paths());
}

}  // namespace

void BindIdentity(nb::module_& module) {
  nb::class_<service::Identification>(module, "Identification")
      .def("__init__", [](service::Identification* self,
                          const Job& job) { new (self) service::Identification(job.spec); })
      .def("result", &Await);
  module.def("identity_of", [](const Job& job) {
    return Bytes(job.spec.data.value_or(v1::DataIdentity()).SerializeAsString());
  });
  module.def("check_same_data", &CheckData);
  module.def("sampled_numbers", &SampledNumbers);
  module.def("digest_items", &DigestItems);
}

}  // namespace headrace::python
