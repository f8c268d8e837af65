#include "headrace/service/reader/attach.h"

#include "headrace/cluster/address.h"
#include "headrace/io/utf8.h"

namespace headrace::service {
namespace {

constexpr size_t kNameBytesMax = 200;

v1::ReaderLabel MakeLabel(const JobSpec& spec, const Plan& plan, const ReadOptions& options) {
  v1::ReaderLabel label = options.label;
  label.set_name(
      Utf8Prefix(MendUtf8(label.name().empty() ? spec.job.name() : label.name()), kNameBytesMax));
  if (!label.has_rank()) label.set_rank(options.share.rank);
  if (!label.family().empty()) label.set_family(spec.OutlineId(label.family()));
  label.set_host(MendUtf8(HostName()));
  label.set_lanes(spec.job.division().sharding() == v1::Division::OFF ? 0 : plan.lanes);
  if (options.pinning.kind == Pinning::Kind::kSingle) label.set_lanes(options.pinning.count);
  return label;
}

}  // namespace

v1::Attach MakeAttach(const JobSpec& spec, const Plan& plan, const ReadOptions& options,
                      const std::string& job_id, uint64_t id) {
  v1::Attach attach;
  // To the dispatcher, probes are another job.
  attach.set_job_id(options.is_probe() ? std::string(job_id.rbegin(), job_id.rend()) : job_id);
  attach.set_lanes(plan.on_demand ? 0 : plan.lanes);
  attach.set_needs_python(spec.job.pipeline().has_host_code());
  attach.set_target(options.target);
  attach.set_rank(options.share.rank);
  attach.set_world_size(options.share.world_size);
  attach.set_needs_all_workers(spec.job.share() ||
                               spec.job.division().sharding() == v1::Division::OFF);
  attach.set_brings_workers(options.brings_workers);
  *attach.mutable_label() = MakeLabel(spec, plan, options);
  attach.set_group_key(options.group_key);
  if (options.group == Group::kCoordinated) attach.mutable_coordinated()->set_reader(id);
  if (options.group == Group::kConsumers) {
    attach.mutable_consumer_info()->set_consumer(id);
    attach.mutable_consumer_info()->set_attempt(options.attempt);
    attach.mutable_consumer_info()->set_splits(plan.on_demand_splits);
    attach.mutable_consumer_info()->set_code(options.code +
                                             (spec.data ? spec.data->SerializeAsString() : ""));
  }
  return attach;
}

}  // namespace headrace::service
