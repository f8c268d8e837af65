#include "headrace/service/packet.h"

#include "absl/strings/escaping.h"
#include "headrace/pipeline/host.h"

namespace headrace::service {

v1::Fault ToFault(const Status& status) {
  v1::Fault fault;
  fault.set_code(static_cast<int>(status.code()));
  fault.set_message(Message(status));
  if (const auto error = status.GetPayload(kHostErrorPayload)) {
    fault.set_host_error(std::string(*error));
  }
  fault.set_of_worker(IsWorkerFault(status));
  return fault;
}

Status FromFault(const v1::Fault& fault) {
  Status status(static_cast<StatusCode>(fault.code()), fault.message());
  if (!fault.host_error().empty()) {
    status.SetPayload(kHostErrorPayload, absl::Cord(fault.host_error()));
  }
  return fault.of_worker() ? AsWorkerFault(status) : status;
}

void AddFlaws(v1::Batches& batches, uint32_t element, const Flaws& flaws) {
  if (flaws.empty()) return;
  v1::Flaws& message = *batches.add_flaws();
  message.set_element(element);
  for (const auto& [seen, skipped] : flaws.skips.counts) {
    v1::Skips::Counts& counts = *message.add_stages();
    counts.set_seen(seen);
    counts.set_skipped(skipped);
  }
  message.mutable_errors()->Add(flaws.skips.errors.begin(), flaws.skips.errors.end());
  message.set_damaged(flaws.damaged);
  message.mutable_damage()->Add(flaws.damage.begin(), flaws.damage.end());
  message.set_truncated(flaws.truncated);
  message.mutable_truncations()->Add(flaws.truncations.begin(), flaws.truncations.end());
}

std::vector<Flaws> FlawsOf(const v1::Batches& batches, size_t count) {
  std::vector<Flaws> all(count);
  for (const v1::Flaws& message : batches.flaws()) {
    if (message.element() >= count) continue;
    Flaws& flaws = all[message.element()];
    for (const v1::Skips::Counts& counts : message.stages()) {
      flaws.skips.counts.push_back({counts.seen(), counts.skipped()});
    }
    flaws.skips.errors.assign(message.errors().begin(), message.errors().end());
    flaws.damaged = message.damaged();
    flaws.damage.assign(message.damage().begin(), message.damage().end());
    flaws.truncated = message.truncated();
    flaws.truncations.assign(message.truncations().begin(), message.truncations().end());
  }
  return all;
}

Status ReplayDiffers(uint32_t lane, uint64_t index) {
  return DataError("batch ", index, " of lane ", lane,
                   " held other samples when it was computed again; the data changed, or a filter, "
                   "flat_map or split reader is not deterministic");
}

std::string DescribeTakeover(const v1::Absence& absence) {
  return absl::StrCat(absence.has_rank() ? absl::StrCat("rank ", absence.rank()) : "a consumer",
                      " of this job is gone. The others take over what it had claimed, so at most ",
                      absence.repeated(), " of its batches will come again");
}

std::string ShortJobId(const std::string& job_id) {
  return absl::BytesToHexString(job_id.substr(0, 6));
}

std::string JobLabel(const std::string& job_id) { return "job " + ShortJobId(job_id); }

}  // namespace headrace::service
