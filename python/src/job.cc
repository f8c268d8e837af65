#include "job.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"
#include "convert.h"
#include "headrace/io/mapped_files.h"
#include "headrace/pipeline/course.h"
#include "headrace/pipeline/course_change.h"
#include "headrace/pipeline/identity.h"
#include "headrace/pipeline/value_digest.h"
#include "headrace/service/code_summary.h"
#include "headrace/service/reader/job_spec.h"
#include "headrace/service/reader/schedule.h"
#include "headrace/service/reader/spread.h"
#include "headrace/tensor/stack.h"

namespace headrace::python {
namespace {

using namespace nb::literals;

void AddConstants(service::JobSpec& spec, const nb::list& constants, nb::handle codec) {
  for (nb::handle constant : constants) {
    const Element borrowed = FromPython(constant, codec, HeapAllocator(), /*borrow=*/true);
    if (service::JobSpec::IsLarge(borrowed)) {
      Check(WithoutGil([&] { return spec.AddLarge(borrowed); }));
    } else {
      spec.constants.push_back(FromPython(constant, codec, HeapAllocator(), /*borrow=*/false));
    }
  }
}

void MakeJob(Job* job, std::string_view json, const nb::list& constants, nb::handle codec) {
  service::JobSpec spec = Unwrap(service::JobSpec::FromJson(json));
  AddConstants(spec, constants, codec);
  new (job) Job(std::move(spec));
}

Job WithCode(const Job& job, const nb::list& code, const std::vector<std::string>& imports,
             nb::handle codec, const nb::bytes& common_header) {
  service::JobSpec spec = job.spec;
  spec.DropCode();
  spec.common_header = Raw(common_header);
  AddConstants(spec, code, codec);
  spec.job.mutable_host_imports()->Assign(imports.begin(), imports.end());
  return Job(std::move(spec));
}

service::ReadOptions WithPinning(service::ReadOptions options, uint32_t count,
                                 service::Pinning::Kind kind) {
  options.pinning = {count, kind};
  return options;
}

// The path and the offset of the bytes at `address`, if they are those of a file.
nb::object FindMapped(const MappedFiles& files, uintptr_t address, size_t size) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): NumPy tells addresses as numbers.
  const auto place = files.Find({reinterpret_cast<const char*>(address), size});
  return place ? nb::object(nb::make_tuple(Bytes(place->path), place->offset)) : nb::none();
}

void MakeOptions(service::ReadOptions* options, uint32_t rank, uint32_t world_size,
                 service::LastStep last_step, size_t memory, bool ordered, bool private_workers,
                 bool brings_workers, int target, service::Group group, const nb::bytes& group_key,
                 uint64_t attempt, const nb::bytes& code) {
  new (options) service::ReadOptions{.share = {rank, world_size, last_step},
                                     .memory_bytes = memory,
                                     .ordered = ordered,
                                     .private_workers = private_workers,
                                     .brings_workers = brings_workers,
                                     .target = static_cast<v1::Attach::Target>(target),
                                     .group = group,
                                     .group_key = Raw(group_key),
                                     .attempt = attempt,
                                     .code = Raw(code)};
}

service::ReadOptions WithLabel(service::ReadOptions options, const std::string& name,
                               const nb::bytes& family, uint32_t rank,
                               const nb::bytes& code_summary) {
  options.label.set_code_summary(Raw(code_summary));
  options.label.set_name(name);
  options.label.set_family(Raw(family));
  options.label.set_rank(rank);
  return options;
}

std::optional<uint64_t> Steps(const Job& job, const service::ReadOptions& options) {
  if (!job.plan.outputs) return std::nullopt;
  return service::ResolveLastStep(options.share, job.plan).Steps(*job.plan.outputs);
}

nb::tuple BookmarkAt(const Job& job, const service::ReadOptions& options, uint32_t rank,
                     uint64_t goal, uint64_t epoch, uint64_t step, const nb::bytes& position) {
  if (!job.plan.indexed() || goal < step) Check(InvalidArgument("step ", goal, " is out of reach"));
  service::RankShare share = options.share;
  share.rank = rank;
  return FromBookmark(service::IndexedBookmarkAt(goal, ToBookmark(epoch, step, position), job.plan,
                                                 share, job.spec.job.seed()));
}

Job WithLanes(const Job& job, uint32_t lanes) {
  service::JobSpec spec = job.spec;
  spec.job.mutable_division()->set_lanes(lanes);
  return Job(std::move(spec));
}

// Which of the lanes' stages is the shard point, counting from 1. Zero if none is.
size_t ShardPointOf(const Job& job) {
  const std::vector<PlannedStage>& stages = job.plan.lane_stages;
  const auto point = std::ranges::find_if(stages, &PlannedStage::Is<effect::ShardPoint>);
  return point == stages.end() ? 0 : point - stages.begin() + 1;
}

constexpr size_t kItemBytes = 16 << 20;

// For a service::Identification. A string says what is still awaited after `seconds`.
nb::object Await(const service::Identification& identification, double seconds) {
  StatusOr<service::JobSpec> spec =
      WithoutGil([&] { return identification.Await(Clock::now() + FromSeconds(seconds)); });
  if (absl::IsDeadlineExceeded(spec.status())) return Text(Message(spec.status()));
  return nb::cast(Job(Unwrap(std::move(spec))));
}

// A source of the job, with its constants. `path` has the numbers of the inputs that lead to it.
std::pair<const v1::Source*, std::span<const Element>> SourceAt(const Job& job,
                                                                const std::vector<int>& path) {
  const v1::Source* source = &job.spec.job.pipeline().source();
  std::span<const Element> constants = job.spec.constants;
  for (const int number : path) {
    const auto& input = InputsOf(*source).at(number);
    constants = constants.subspan(std::min<size_t>(input.first_constant(), constants.size()));
    source = &input.pipeline().source();
  }
  return {source, constants};
}

// For an identified job.
v1::DataIdentity IdentityAt(const Job& job, const std::vector<int>& path) {
  if (path.empty()) return job.spec.data.value_or(v1::DataIdentity());
  const auto [source, constants] = SourceAt(job, path);
  return IdentityOfSource(*source, constants);
}

void CheckData(const Job& job, const std::vector<int>& path, const nb::bytes& saved, bool moved) {
  v1::DataIdentity identity;
  if (!identity.ParseFromString(Raw(saved)) || !job.spec.data) {
    return Check(InvalidArgument("the state is damaged: its data's identity cannot be read"));
  }
  Check(CheckSameData(identity, IdentityAt(job, path), *SourceAt(job, path).first, moved));
}

Job WithCourse(const Job& job, const nb::bytes& course) {
  service::JobSpec spec = job.spec;
  spec.job.mutable_division()->set_course(Raw(course));
  return Job(std::move(spec));
}

// The new course, and the position in it.
nb::tuple ChangedCourseOf(const Job& job, const nb::bytes& course, uint64_t epoch, uint64_t step,
                          const nb::bytes& position) {
  const ChangedCourse changed = Unwrap(ChangeCourse(Raw(course), ToBookmark(epoch, step, position),
                                                    job.plan, job.spec.job.pipeline().source()));
  return nb::make_tuple(Bytes(changed.course), FromBookmark(changed.bookmark)[2]);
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

Job::Job(service::JobSpec spec_in)
    : spec(std::move(spec_in)),
      plan(Unwrap(PlanPipeline(spec.job.pipeline(), spec.job.division()))) {}

v1::Bookmark ToBookmark(uint64_t epoch, uint64_t step, const nb::bytes& position) {
  v1::Bookmark bookmark;
  if (!bookmark.ParseFromString(Raw(position))) {
    Check(InvalidArgument("the state is damaged: its position cannot be read"));
  }
  bookmark.set_epoch(epoch);
  bookmark.set_step(step);
  return bookmark;
}

nb::tuple FromBookmark(v1::Bookmark bookmark) {
  const uint64_t epoch = bookmark.epoch();
  const uint64_t step = bookmark.step();
  bookmark.clear_epoch();
  bookmark.clear_step();
  return nb::make_tuple(epoch, step, Bytes(bookmark.SerializeAsString()));
}

void BindJob(nb::module_& module) {
  nb::enum_<service::LastStep>(module, "LastStep")
      .value("spread", service::LastStep::kSpread)
      .value("pad", service::LastStep::kPad)
      .value("drop", service::LastStep::kDrop)
      .value("uneven", service::LastStep::kUneven);
  nb::enum_<service::Group>(module, "Group")
      .value("none", service::Group::kNone)
      .value("coordinated", service::Group::kCoordinated)
      .value("consumers", service::Group::kConsumers);

  nb::enum_<service::Pinning::Kind>(module, "Pinning")
      .value("preferred", service::Pinning::Kind::kPreferred)
      .value("strict", service::Pinning::Kind::kStrict)
      .value("single", service::Pinning::Kind::kSingle);

  nb::class_<MappedFiles>(module, "MappedFiles").def(nb::init<>()).def("find", &FindMapped);
  nb::class_<service::ReadOptions>(module, "ReadOptions")
      .def("__init__", &MakeOptions, "rank"_a, "world_size"_a, "last_step"_a, "memory"_a,
           "ordered"_a, "private_workers"_a, "brings_workers"_a, "target"_a, "group"_a,
           "group_key"_a, "attempt"_a, "code"_a)
      .def_rw("one_epoch", &service::ReadOptions::one_epoch);

  nb::class_<Job>(module, "Job")
      .def("__init__", &MakeJob)
      .def("steps", &Steps)
      .def("bookmark_at", &BookmarkAt)
      .def("with_code", &WithCode)
      .def("id", [](const Job& job) { return Bytes(job.spec.Id()); })
      .def(
          "peer_key",
          [](const Job& job, bool with_code) { return Bytes(job.spec.PeerKey(with_code)); },
          "with_code"_a)
      .def("with_lanes", &WithLanes)
      .def("with_course", &WithCourse)
      .def("change_course", &ChangedCourseOf)
      .def("course",
           [](const Job& job) {
             return Bytes(
                 CourseOf(job.plan, job.spec.job.pipeline().source(), job.spec.job.division()));
           })
      .def("identity",
           [](const Job& job, const std::vector<int>& path) {
             return Bytes(IdentityAt(job, path).SerializeAsString());
           })
      .def("sampled_bytes",
           [](const Job& job, const std::vector<int>& path) {
             return SampledBytesMax(*SourceAt(job, path).first);
           })
      .def("check_data", &CheckData)
      .def("check",
           [](const Job& job, uint64_t epoch, uint64_t step, const nb::bytes& position) {
             Check(service::CheckBookmark(ToBookmark(epoch, step, position), job.plan));
           })
      .def("data_id", [](const Job& job) { return Bytes(job.spec.DataId()); })
      .def_prop_ro("common_header", [](const Job& job) { return Bytes(job.spec.common_header); })
      .def_prop_ro("is_identified", [](const Job& job) { return job.spec.data.has_value(); })
      .def_prop_ro("lanes", [](const Job& job) { return job.plan.lanes; })
      .def_prop_ro("shard_point", &ShardPointOf)
      .def_prop_ro("on_demand", [](const Job& job) { return job.plan.on_demand; })
      .def_prop_ro("resizable", [](const Job& job) { return job.plan.resizable.id; })
      .def_prop_ro("round_size", [](const Job& job) { return job.plan.round_size; })
      .def_prop_ro("warning", [](const Job& job) { return job.plan.warning; });

  module.def("with_label", &WithLabel);
  module.def("name_differences", [](const nb::bytes& one, const nb::bytes& other) {
    return service::NameDifferences(Raw(one), Raw(other));
  });
  module.def("with_pinning", &WithPinning);
  module.def("count_lanes", [](std::string_view json) {
    return Job(Unwrap(service::JobSpec::FromJson(json))).plan.lanes;
  });
  module.def("count_rows", [](nb::handle columns, nb::handle codec) {
    return Unwrap(CountRows(FromPython(columns, codec, HeapAllocator(), /*borrow=*/true)));
  });

  nb::class_<service::Identification>(module, "Identification")
      .def(
          "__init__",
          [](service::Identification* self, const Job& job, uint64_t file_bytes_max) {
            new (self) service::Identification(job.spec, file_bytes_max);
          },
          "job"_a, "file_bytes_max"_a = 0)
      .def("result", &Await);
  module.def("has_changed_course", [](const nb::bytes& course) {
    v1::Course message;
    if (!message.ParseFromString(Raw(course))) Check(CourseMismatch());
    return message.changes() != 0;
  });
  module.def("sampled_numbers", &SampledNumbers);
  module.def("digest_items", &DigestItems);
}

}  // namespace headrace::python
