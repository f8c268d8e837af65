#include "headrace/service/simulation/trial.h"

#include <deque>

#include "absl/strings/str_replace.h"

namespace headrace::service {

v1::Job MakeJob(const std::string& pipeline, uint64_t batch_size, uint32_t lanes) {
  v1::Job job;
  *job.mutable_pipeline() = ParsePipeline(
      absl::StrReplaceAll("host_code: 0 " + pipeline,
                          {{"~", "stages { shuffle { window_samples: 9 window_bytes: 9999 } }"},
                           {"$", absl::StrCat("stages { batch { size: ", batch_size, " } }")}}));
  job.set_seed(5);
  job.mutable_division()->set_lanes(lanes);
  return job;
}

Batches Expected(v1::Job job, uint64_t epoch) {
  job.mutable_division()->set_on_demand(false);
  const auto program = Program::Build(job.pipeline(), job.division(), {}, FakeFunctions()).value();
  const Plan& plan = program->plan();
  ThreadPool threads("", 0);
  const Context context{job.seed(), epoch, threads, HeapAllocator(), HeapAllocator()};
  Batches stream;
  for (uint64_t i = 0; plan.indexed() && i < plan.length; ++i) {
    stream.push_back(Integers(program->Compute(i, context)->value));
  }
  std::deque<std::deque<Output>> lanes(plan.lanes);
  for (uint32_t number = 0; number < plan.lanes; ++number) {
    const std::unique_ptr<Lane> lane = program->OpenLane(number, {}, context).value();
    while (std::optional<Output> output = lane->Next(context).value()) {
      lanes[number].push_back(*std::move(output));
    }
  }
  const uint32_t round_size = std::max(1U, plan.round_size);
  const auto period = [&](const std::deque<Output>& lane) {
    if (lane.empty()) return UINT64_MAX;
    return plan.is_v1 ? 0 : lane[std::min<size_t>(round_size, lane.size()) - 1].marks.period;
  };
  for (uint64_t turn = 0; !lanes.empty();) {
    const auto next = std::ranges::min_element(lanes, {}, period);
    if (next->empty()) break;
    for (uint32_t i = 0; i < round_size && !next->empty(); ++i, ++turn, next->pop_front()) {
      if (turn < plan.skip || turn - plan.skip >= plan.take) continue;
      stream.push_back(next->front().valid_rows == 0 ? Batch() : Integers(next->front().value));
    }
    stream.resize(DivideUp(stream.size(), round_size) * round_size);
    std::ranges::rotate(lanes, next + 1);
  }
  return stream;
}

SampleSet SamplesOf(const Batches& batches) {
  SampleSet samples;
  for (const Batch& batch : batches) samples.insert(batch.begin(), batch.end());
  return samples;
}

Batches Merged(const std::vector<Trainer*>& ranks, uint64_t epoch) {
  Batches merged;
  for (size_t step = 0, before = SIZE_MAX; merged.size() != before; ++step) {
    before = merged.size();
    for (Trainer* rank : ranks) {
      if (step < rank->taken[epoch].size()) merged.push_back(rank->taken[epoch][step]);
    }
  }
  return merged;
}

Batches WithoutPadding(Batches batches) {
  std::erase(batches, Batch());
  return batches;
}

}  // namespace headrace::service
