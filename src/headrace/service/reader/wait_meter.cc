#include "headrace/service/reader/wait_meter.h"

#include <utility>

#include "headrace/service/packet.h"

namespace headrace::service {

void WaitMeter::Enter(State state, TimePoint now) {
  const Duration time = now - std::exchange(counted_, now);
  const Duration waited = state_ == State::kWaiting ? time : Duration();
  total_.waited += waited;
  if (state_ != State::kPaused) {
    const uint64_t batches = total_.batches - std::exchange(batches_counted_, total_.batches);
    recent_.Add(time, {static_cast<double>(batches), Seconds(waited)});
  }
  if (std::exchange(state_, state) != state) entered_ = now;
}

void WaitMeter::OnBatch(size_t bytes) {
  if (total_.batches++ == 0) recent_.Clear();
  total_.bytes += bytes;
}

v1::ReaderReport WaitMeter::Report() {
  const auto count_from = [&](const Counts& start, v1::ReaderReport::Counts& counts) {
    counts.set_batches(total_.batches - start.batches);
    counts.set_bytes(total_.bytes - start.bytes);
    counts.set_wait_ns(Nanoseconds(total_.waited - start.waited));
  };
  v1::ReaderReport report;
  count_from({}, *report.mutable_total());
  count_from(std::exchange(told_, total_), *report.mutable_fresh());
  report.set_span_ns(Nanoseconds(counted_ - std::exchange(reported_, counted_)));
  report.set_wait_share(static_cast<float>(wait_share()));
  report.set_paused(state_ == State::kPaused);
  return report;
}

}  // namespace headrace::service
