#include "headrace/service/dispatcher/dispatcher_service.h"

namespace headrace::service {

void DispatcherService::Stop() {
  loop_.Stop(Error(StatusCode::kAborted, "the dispatcher is stopping"));
  if (adapter_) std::exchange(adapter_, nullptr)->Stop();
  committer_.reset();
}

bool DispatcherService::Describe(v1::PoolStatus& status) {
  return loop_.Call([&] {
    CountAdapterJobs();
    dispatcher_.Describe(status);
    if (adapter_) adapter_->Describe(status);
  });
}

void DispatcherService::CountAdapterJobs() {
  if (!adapter_) return;
  const auto [running, started] = adapter_->CountJobs();
  dispatcher_.monitor().SetAdapterJobs(running, started);
}

Status DispatcherService::Start(Durability durability, DispatcherAdapter* adapter) {
  if (durability.journal) {
    const std::string name = durability.journal->Name();
    on_failure_ = std::move(durability.on_failure);
    committer_.emplace(
        std::move(durability.journal),
        Committer::Options{[this] { return dispatcher_.Snapshot(); }, durability.compact_bytes},
        environment_);
    HR_RETURN_IF_ERROR(committer_->Recover([&](const Records& records) {
      return WithContext(dispatcher_.Recover(records, environment_.Now()), name + " is damaged");
    }));
  }
  adapter_ = adapter;
  if (adapter_) HR_RETURN_IF_ERROR(adapter_->Start(loop_, dispatcher_.pool()));
  loop_.Start(*this);
  return {};
}

void DispatcherService::OnPacket(LinkId link, Packet packet) {
  if (adapter_ && packet.header.has_adapter()) {
    return adapter_->OnPacket(link, dispatcher_.WorkerAt(link), std::move(packet));
  }
  Execute(dispatcher_.OnPacket(link, packet.header, loop_.Now()));
}

void DispatcherService::OnClosed(LinkId link, const Status&) {
  Execute(dispatcher_.OnClosed(link, loop_.Now()));
}

void DispatcherService::OnTick(TimePoint now) {
  CountAdapterJobs();
  Execute(dispatcher_.OnTick(now));
  if (adapter_) adapter_->OnTick(now);
}

void DispatcherService::Execute(Decision decision) {
  loop_.Apply(decision.immediate);
  Effects& later = decision.after_sync;
  if (!committer_) return loop_.Apply(later);
  if (decision.journal.empty() && later.send.empty() && later.close.empty()) return;
  committer_->Commit(std::move(decision.journal),
                     [this, later = std::move(later)](const Status& status) {
                       if (status.ok()) return loop_.Apply(later);
                       loop_.Post([this, status] {
                         if (on_failure_) std::exchange(on_failure_, nullptr)(status);
                       });
                     });
}

}  // namespace headrace::service
