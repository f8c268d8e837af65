#include "headrace/compat/tf_data/gateway/producer.h"

namespace headrace::compat::tf_data {
namespace {

constexpr size_t kChunkBytesMax = 1 << 20;

}  // namespace

std::optional<service::LaneWork> WorkFrom(const Plan& plan, const Position& from,
                                          uint64_t count_max) {
  service::LaneWork work{.bytes_max = kChunkBytesMax};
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

EncodedChunk EncodeChunk(const Position& from, const service::LaneResult& result, uint64_t skip) {
  EncodedChunk chunk{.next = from, .end = result.end};
  uint64_t count = CountBefore(from);
  for (const service::LaneResult::Batch& batch : result.batches) {
    Position before = std::exchange(chunk.next, batch.after);
    chunk.next.insert(chunk.next.begin(), ++count);
    if (count <= skip) continue;
    StatusOr<rpc::Pieces> response = ElementResponse(batch.output.value);
    if (!response.ok()) {
      chunk.end = response.status();
      break;
    }
    chunk.items.push_back({*std::move(response), std::move(before), chunk.next});
  }
  return chunk;
}

}  // namespace headrace::compat::tf_data
