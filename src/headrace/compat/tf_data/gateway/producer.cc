#include "headrace/compat/tf_data/gateway/producer.h"

namespace headrace::compat::tf_data {
namespace {

constexpr size_t kStretchBytesMax = 1 << 20;

}  // namespace

std::optional<service::LaneWork> WorkFrom(const Plan& plan, const Position& from,
                                          uint64_t count_max) {
  service::LaneWork work{.bytes_max = kStretchBytesMax};
  if (!from.empty()) {
    work.first = from[0];
    work.position.assign(from.begin() + 1, from.end());
  }
  // A plan with a slice for the reader has one lane here.
  const uint64_t limit = plan.take == kEndless ? kEndless : plan.skip + plan.take;
  if (work.first >= limit) return std::nullopt;
  work.count_max = std::min(count_max, limit - work.first);
  return work;
}

Stretch ToStretch(const Position& from, const service::LaneResult& result, uint64_t skip) {
  Stretch stretch{.next = from, .end = result.end};
  uint64_t count = CountBefore(from);
  for (const service::LaneResult::Batch& batch : result.batches) {
    Position before = std::exchange(stretch.next, batch.after);
    stretch.next.insert(stretch.next.begin(), ++count);
    if (count <= skip) continue;
    StatusOr<rpc::Pieces> response = ElementResponse(batch.output.value);
    if (!response.ok()) {
      stretch.end = response.status();
      break;
    }
    stretch.items.push_back({*std::move(response), std::move(before), stretch.next});
  }
  return stretch;
}

}  // namespace headrace::compat::tf_data
