#include "headrace/service/reader/job_spec.h"

#include <google/protobuf/util/json_util.h>
#include <xxhash.h>

#include "headrace/base/blocking_read.h"
#include "headrace/base/thread_pool.h"
#include "headrace/pipeline/identity.h"
#include "headrace/tensor/codec.h"

namespace headrace::service {
namespace {

std::string Digest(const std::string& header, std::span<const Element> elements) {
  std::string digests;
  for (const Buffer& part : Encode(header, elements)) {
    const XXH128_hash_t digest = XXH3_128bits(part.data(), part.size());
    digests.append(reinterpret_cast<const char*>(&digest), sizeof digest);
  }
  const XXH128_hash_t id = XXH3_128bits(digests.data(), digests.size());
  return {reinterpret_cast<const char*>(&id), sizeof id};
}

}  // namespace

StatusOr<JobSpec> JobSpec::FromJson(std::string_view json) {
  JobSpec spec;
  const auto status = google::protobuf::util::JsonStringToMessage(std::string(json), &spec.job);
  if (!status.ok()) return InvalidArgument("the pipeline is malformed: ", status.ToString());
  return spec;
}

Status JobSpec::AddLarge(const Element& value) {
  HR_ASSIGN_OR_RETURN(SharedConstant::Ptr constant, SharedConstant::From(value));
  HR_ASSIGN_OR_RETURN(Element copy, constant->Value());
  shared[constants.size()] = std::move(constant);
  constants.push_back(std::move(copy));
  return {};
}

void JobSpec::DropCode() {
  constants.resize(job.pipeline().host_code());
  shared.erase(shared.lower_bound(constants.size()), shared.end());
  job.clear_host_imports();
  common_header.clear();
}

Packet JobSpec::ToLoad() const {
  Packet packet{.elements = constants};
  v1::Load& load = *packet.header.mutable_load();
  *load.mutable_job() = job;
  for (const auto& [index, constant] : shared) {
    packet.elements[index] = {};
    v1::Load::Shared& entry = *load.add_shared();
    entry.set_index(index);
    entry.set_digest(constant->digest());
    entry.set_size(constant->size());
  }
  return packet;
}

std::string JobSpec::Id() const {
  const Packet load = ToLoad();
  return Digest(load.header.SerializeAsString(), load.elements);
}

std::string JobSpec::PeerKey(bool with_code) const {
  JobSpec common = *this;
  const size_t header = job.pipeline().host_code() + 1;
  if (job.pipeline().has_host_code() && !with_code) {
    common.DropCode();
  } else if (!common_header.empty() && header < constants.size()) {
    common.constants[header] = Element(Blob{Blob::Kind::kBytes, Buffer::CopyOf(common_header)});
    common.shared.erase(header);
  }
  return Digest(common.Id() + (data ? data->SerializeAsString() : ""), {});
}

std::string JobSpec::OutlineId(const std::string& salt) const {
  v1::Job outline = job;
  outline.clear_host_imports();
  return Digest(salt + outline.SerializeAsString(), {});
}

std::string JobSpec::DataId() const {
  const size_t count = job.pipeline().has_host_code() ? job.pipeline().host_code() : SIZE_MAX;
  return Digest("", std::span(constants).first(std::min(count, constants.size())));
}

Identification::Identification(JobSpec spec, uint64_t file_bytes_max) {
  const bool may_block = HasDataToIdentify(spec.job.pipeline().source());
  const auto task = std::make_shared<std::packaged_task<StatusOr<JobSpec>()>>(
      [spec = std::move(spec), file_bytes_max]() mutable -> StatusOr<JobSpec> {
        HR_ASSIGN_OR_RETURN(spec.data, Identify(*spec.job.mutable_pipeline(), spec.constants,
                                                spec.job.division().has_plan_v1(), file_bytes_max));
        return std::move(spec);
      });
  result_ = task->get_future();
  if (may_block) {
    NamedThread("headrace-sample", [task] { (*task)(); }).detach();
  } else {
    (*task)();
  }
}

StatusOr<JobSpec> Identification::Await(TimePoint deadline) const {
  if (result_.wait_until(deadline) == std::future_status::ready) {
    return result_.get();
  }
  const std::optional<BlockingRead::Report> read = BlockingRead::Longest();
  return Error(StatusCode::kDeadlineExceeded,
               read ? "storage to answer a read of " + read->name : "a digest of the data");
}

}  // namespace headrace::service
