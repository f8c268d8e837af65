#include "headrace/compat/tf_data/gateway/dataset.h"

#include <algorithm>
#include <array>

#include "headrace/compat/tf_data/importer/importer.h"
#include "headrace/pipeline/plan.h"
#include "headrace/tensor/codec.h"

namespace headrace::compat::tf_data {
namespace {

using v1::Division;

// By stock_data::Policy.
constexpr std::array kShardings = {Division::OFF,  Division::DYNAMIC,      Division::FILE,
                                   Division::DATA, Division::FILE_OR_DATA, Division::HINT};

constexpr size_t kNameBytesMax = 1 << 10;
// Under DYNAMIC there are spare lanes for workers that join later. Each lane has its own shuffle
// buffer and short last batch, so there are few spares, and none for a small dataset.
constexpr uint64_t kLanesPerWorker = 2;
constexpr uint64_t kDynamicLanesMin = 4;
constexpr uint64_t kElementsPerSpareLaneMin = 64;
// The lanes of an indexed plan cost nothing, and do not change its batches.
constexpr uint64_t kIndexedLanesMin = 16;

Status Check(const Dataset& dataset) {
  if (dataset.record.name().size() > kNameBytesMax) {
    return InvalidArgument("a dataset's id has at most ", kNameBytesMax, " bytes");
  }
  if (dataset.ByteSize() <= kDatasetBytesMax) return {};
  return Error(StatusCode::kResourceExhausted, "the dataset has more than ", kDatasetBytesMax >> 20,
               " MiB; keep its data in files");
}

int64_t CardinalityOf(const Plan& plan) {
  if (plan.indexed()) return plan.length == kEndless ? GraphFacts::kInfinite : plan.length;
  bool endless = plan.length == kEndless;
  for (const PlannedStage& planned : plan.lane_stages) {
    if (const auto* repeat = planned.As<effect::Repeat>()) endless |= repeat->passes == kEndless;
    if (const auto* slice = planned.As<effect::Slice>()) endless &= slice->take == kEndless;
  }
  return endless && plan.take == kEndless ? GraphFacts::kInfinite : GraphFacts::kUnknown;
}

}  // namespace

StatusOr<Dataset> Dataset::Import(stock_data::RegisterRequest request, const DataRoot* files) {
  std::string& graph = *request.mutable_definition()->mutable_graph();
  HR_ASSIGN_OR_RETURN(const GraphFacts facts, Inspect(graph, files));
  Dataset dataset;
  dataset.record.set_name(request.name());
  dataset.record.set_pinned(!request.name().empty());
  dataset.record.set_counts_in_each_lane(facts.counts_in_each_part);
  *dataset.record.mutable_metadata() = request.metadata();
  for (const Division::Sharding sharding : kShardings) {
    const StatusOr<uint64_t> most = facts.PartsMax(sharding);
    gateway::Dataset::Parts& parts = *dataset.record.add_parts();
    parts.set_most(most.value_or(0));
    if (!most.ok()) *parts.mutable_fault() = service::ToFault(most.status());
  }
  dataset.constants.emplace_back(Blob{.data = Buffer::Adopt(std::move(graph))});
  HR_RETURN_IF_ERROR(Check(dataset));
  return dataset;
}

StatusOr<Dataset> Dataset::Publish(gateway::Dataset record, std::vector<Element> constants) {
  if (record.name().empty()) return InvalidArgument("a published dataset needs a name");
  v1::Job& job = *record.mutable_job();
  job.mutable_division()->set_is_unmerged(true);
  HR_ASSIGN_OR_RETURN(Plan plan, PlanPipeline(job.pipeline(), job.division()));
  if (plan.indexed() && !plan.skip_rules.empty()) {
    job.mutable_division()->set_without_stand_ins(true);
    HR_ASSIGN_OR_RETURN(plan, PlanPipeline(job.pipeline(), job.division()));
  }
  // No Reader merges the lanes here, so a skip or take over the whole stream needs a single lane.
  if (plan.skip > 0 || plan.take != kEndless) job.mutable_division()->set_lanes(1);
  record.set_pinned(true);
  record.clear_parts();
  record.mutable_metadata()->set_compression(stock_data::Metadata::NONE);
  record.mutable_metadata()->set_cardinality(CardinalityOf(plan));
  Dataset dataset{std::move(record), std::move(constants)};
  HR_RETURN_IF_ERROR(Check(dataset));
  return dataset;
}

StatusOr<Dataset> Dataset::Restore(gateway::Dataset stored) {
  std::vector<Buffer> parts;
  for (const std::string& part : stored.constants()) parts.push_back(Buffer::CopyOf(part));
  HR_ASSIGN_OR_RETURN(Decoded decoded, Decode(parts));
  // A pipeline that was published before version 3 of the journal lacks this mark.
  if (stored.parts().empty() && !stored.job().division().is_unmerged()) {
    stored.mutable_job()->mutable_division()->set_has_plan_v1(true);
  }
  google::protobuf::RepeatedPtrField<std::string>().Swap(stored.mutable_constants());
  return Dataset{std::move(stored), std::move(decoded.elements)};
}

gateway::Dataset Dataset::Store() const {
  gateway::Dataset stored = record;
  for (const Buffer& part : Encode("", constants)) stored.add_constants(part.data(), part.size());
  return stored;
}

size_t Dataset::ByteSize() const {
  size_t bytes = record.ByteSizeLong();
  for (const Element& constant : constants) bytes += constant.ByteSize();
  return bytes;
}

StatusOr<uint32_t> Dataset::CountLanes(const stock_data::JobRequest& request, size_t workers,
                                       uint32_t asked) const {
  const stock_data::Policy policy = request.mode().policy();
  uint64_t lanes = workers;
  uint64_t most = 0;
  if (record.parts().empty()) {
    const v1::Job job = ToJob(request, 0, 0);
    HR_ASSIGN_OR_RETURN(const Plan plan, PlanPipeline(job.pipeline(), job.division()));
    if (!plan.indexed()) return plan.lanes;
    lanes = std::max(kIndexedLanesMin, kLanesPerWorker * workers);
    most = plan.length;
  } else {
    const gateway::Dataset::Parts& parts = record.parts(policy);
    HR_RETURN_IF_ERROR(service::FromFault(parts.fault()));
    most = parts.most();
    if (policy == stock_data::DYNAMIC && !record.counts_in_each_lane()) {
      lanes = std::max(kDynamicLanesMin, kLanesPerWorker * workers);
      if (const int64_t count = record.metadata().cardinality(); count >= 0) {
        lanes = std::clamp<uint64_t>(count / kElementsPerSpareLaneMin, workers, lanes);
      }
    }
  }
  if (policy == stock_data::OFF) return 1;
  return std::clamp<uint64_t>(std::min(most, asked > 0 ? asked : lanes), 1, kLanesMax);
}

v1::Job Dataset::ToJob(const stock_data::JobRequest& request, uint32_t lanes, uint64_t seed) const {
  v1::Job job = record.job();
  if (record.parts().empty()) {
    job.mutable_division()->set_round_size(request.consumers());
    return job;
  }
  v1::Source& source = *job.mutable_pipeline()->mutable_source();
  source.set_length(lanes);
  source.mutable_imported()->set_sharding(kShardings.at(request.mode().policy()));
  job.mutable_division()->set_lanes(lanes);
  job.set_seed(seed);
  return job;
}

}  // namespace headrace::compat::tf_data
