#include "headrace/service/worker/lane_work.h"

namespace headrace::service {

void AddBatch(Packet& packet, uint64_t ticket, const LaneResult::Batch& batch) {
  v1::Batches& reply = *packet.header.mutable_batches();
  AddFlaws(reply, packet.elements.size(), batch.output.flaws);
  packet.elements.push_back(batch.output.value);
  reply.add_tickets(ticket);
  reply.add_valid_rows(batch.output.valid_rows);
  reply.set_compute_ns(reply.compute_ns() + batch.compute_ns);
}

}  // namespace headrace::service
