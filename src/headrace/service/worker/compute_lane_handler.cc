#include "headrace/service/worker/compute_lane_handler.h"

namespace headrace::service {

void ComputeLaneHandler::Compute(LinkId link, const v1::ComputeLane& compute_lane) {
  Lane& lane = lanes_[link];
  if (!lane.runner) {
    lane.runner =
        context_.Make<LaneRunner>(context_.runner, compute_lane.lane(), compute_lane.width());
  }
  const LaneWork work{compute_lane.first(), ToPosition(compute_lane.position()),
                      compute_lane.count_max(), compute_lane.bytes_max()};
  context_.Run([&loop = context_.worker.loop, link, work, runner = lane.runner,
                task = Task{.stop = lane.stop.get_token(), .yield = context_.MakeYield()}] {
    LaneResult result = runner->Run(work, task);
    Packet answer;
    v1::Progress& progress = *answer.header.mutable_progress();
    progress.set_first(result.first);
    for (LaneResult::Batch& batch : result.batches) {
      SetPosition(*progress.add_positions(), batch.after);
      answer.elements.push_back(std::move(batch.output.value));
    }
    progress.set_ended(result.end.has_value());
    *progress.mutable_fault() = ToFault(result.end.value_or(Status()));
    loop.Send(link, answer);
  });
}

void ComputeLaneHandler::Withdraw(LinkId link) {
  if (auto lane = lanes_.extract(link)) lane.mapped().stop.request_stop();
}

v1::Header ComputeLaneRequest(const v1::LaneRef& lane, uint32_t width, const LaneWork& work) {
  v1::Header header;
  v1::ComputeLane& compute_lane = *header.mutable_compute_lane();
  *compute_lane.mutable_lane() = lane;
  compute_lane.set_width(width);
  compute_lane.set_first(work.first);
  SetPosition(*compute_lane.mutable_position(), work.position);
  compute_lane.set_count_max(work.count_max);
  compute_lane.set_bytes_max(work.bytes_max);
  return header;
}

LaneResult ComputeLaneResult(Packet answer) {
  const v1::Progress& progress = answer.header.progress();
  LaneResult result{.first = progress.first()};
  for (int i = 0; i < std::min<int64_t>(progress.positions_size(), std::ssize(answer.elements));
       ++i) {
    result.batches.push_back({{std::move(answer.elements[i])}, ToPosition(progress.positions(i))});
  }
  if (progress.ended()) result.end = FromFault(progress.fault());
  return result;
}

}  // namespace headrace::service
