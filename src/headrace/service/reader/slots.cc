#include "headrace/service/reader/slots.h"

namespace headrace::service {

v1::Header NewFetch(const Slot& slot) {
  v1::Header header;
  v1::Fetch& fetch = *header.mutable_fetch();
  fetch.set_epoch(slot.epoch);
  fetch.set_trace(slot.crashes >= kCrashesBeforeTrace);
  if (!slot.part) return header;
  v1::Fetch::Part& part = *fetch.mutable_part();
  part.set_first(slot.part->first);
  part.set_count(slot.part->count);
  part.set_lane(slot.lane);
  SetPosition(*part.mutable_position(), slot.position);
  return header;
}

Status Verdict(const std::string& what, int crashes, const Loss& loss, bool traced) {
  // A worker may still be tracing for crashes that the reader has since got past.
  const bool blamed = traced && crashes > kCrashesBeforeTrace && !loss.trace.doing().empty();
  if (!blamed && crashes < kCrashesMax) return {};
  return DataError(crashes, " workers died while computing ", what,
                   blamed ? ", the last of them in " + loss.trace.doing() : "",
                   "; a stage probably crashes the process or runs it out of memory");
}

}  // namespace headrace::service
