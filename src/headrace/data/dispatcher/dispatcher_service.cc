#include "headrace/data/dispatcher/dispatcher_service.h"

namespace headrace::data {

DispatcherService::~DispatcherService() {
  board_.Stop(Error(StatusCode::kAborted, "the dispatcher is stopping"));
}

Status DispatcherService::Start(Durability durability) {
  if (durability.journal) {
    Journal& journal = *durability.journal;
    HR_ASSIGN_OR_RETURN(const Records records, journal.Read());
    if (const Status status = dispatcher_.Recover(records, environment_.Now()); !status.ok()) {
      return WithContext(status, journal.Name() + " is damaged");
    }
    // This also finds out now, and not at the first grant, whether the disk takes writes.
    HR_RETURN_IF_ERROR(journal.Replace(dispatcher_.Snapshot()));
    on_failure_ = std::move(durability.on_failure);
    committer_.emplace(
        std::move(durability.journal),
        Committer::Options{[this] { return dispatcher_.Snapshot(); }, durability.compact_bytes},
        environment_);
  }
  board_.Start(*this);
  return {};
}

void DispatcherService::OnPacket(LinkId link, Packet packet) {
  Carry(dispatcher_.OnPacket(link, packet.header, board_.Now()));
}

void DispatcherService::OnClosed(LinkId link, const Status&) {
  Carry(dispatcher_.OnClosed(link, board_.Now()));
}

void DispatcherService::OnTick(TimePoint now) { Carry(dispatcher_.OnTick(now)); }

void DispatcherService::Carry(Decision decision) {
  board_.Apply(decision.at_once);
  Effects& later = decision.after_sync;
  if (!committer_) return board_.Apply(later);
  if (decision.journal.empty() && later.send.empty() && later.close.empty()) return;
  committer_->Commit(std::move(decision.journal),
                     [this, later = std::move(later)](const Status& status) {
                       if (status.ok()) return board_.Apply(later);
                       board_.Post([this, status] {
                         if (on_failure_) std::exchange(on_failure_, nullptr)(status);
                       });
                     });
}

}  // namespace headrace::data
