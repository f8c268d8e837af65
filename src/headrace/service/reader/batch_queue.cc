#include "headrace/service/reader/batch_queue.h"

namespace headrace::service {

v1::Header NewFetch(const PendingBatch& pending) {
  v1::Header header;
  v1::Fetch& fetch = *header.mutable_fetch();
  fetch.set_epoch(pending.epoch);
  fetch.set_trace(pending.crashes >= kCrashesBeforeTrace);
  if (!pending.part) return header;
  v1::Fetch::Part& part = *fetch.mutable_part();
  part.set_first(pending.part->first);
  part.set_count(pending.part->count);
  part.set_lane(pending.lane);
  SetPosition(*part.mutable_position(), pending.position);
  return header;
}

Status CrashError(const std::string& what, int crashes, const WorkerLoss& loss, bool traced) {
  // Few crashes blame nothing, as the trace may be left over from a batch that has since succeeded.
  const bool blamed = traced && crashes > kCrashesBeforeTrace && !loss.trace.doing().empty();
  if (!blamed && crashes < kCrashesMax) return {};
  return DataError(crashes, " workers died while computing ", what,
                   blamed ? ", the last of them in " + loss.trace.doing() : "",
                   "; a stage probably crashes the process or runs it out of memory");
}

}  // namespace headrace::service
