#include "headrace/service/worker/stretch_desk.h"

namespace headrace::service {

void StretchDesk::Compute(LinkId link, const v1::Stretch& stretch) {
  Lane& lane = lanes_[link];
  if (!lane.runner) {
    lane.runner = bench_.Make<LaneRunner>(bench_.runner, stretch.lane(), stretch.width());
  }
  const LaneWork work{stretch.first(), ToPosition(stretch.position()), stretch.count_max(),
                      stretch.bytes_max()};
  bench_.Run([&board = bench_.shop.board, link, work, runner = lane.runner,
              task = Task{.stop = lane.stop.get_token(), .give_way = bench_.GiveWay()}] {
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
    board.Send(link, answer);
  });
}

void StretchDesk::Withdraw(LinkId link) {
  if (auto lane = lanes_.extract(link)) lane.mapped().stop.request_stop();
}

v1::Header StretchRequest(const v1::LaneRef& lane, uint32_t width, const LaneWork& work) {
  v1::Header header;
  v1::Stretch& stretch = *header.mutable_stretch();
  *stretch.mutable_lane() = lane;
  stretch.set_width(width);
  stretch.set_first(work.first);
  SetPosition(*stretch.mutable_position(), work.position);
  stretch.set_count_max(work.count_max);
  stretch.set_bytes_max(work.bytes_max);
  return header;
}

LaneResult StretchResult(Packet answer) {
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
