// The half of a Reader that runs on its event loop, and the calls that post work there.
#include "headrace/base/log.h"
#include "headrace/io/utf8.h"
#include "headrace/service/reader/reader.h"

namespace headrace::service {
namespace {

// Once a wait has lasted this long, reports to the dispatcher say what it is for.
constexpr Duration kLongWait = std::chrono::seconds(1);
// How often a bookmark is noted for BookmarkBefore. Its cost grows with the lanes.
constexpr Duration kNoteInterval = std::chrono::seconds(2);

}  // namespace

template <typename Event>
void Reader::Handle(Event event) {
  std::unique_lock lock(mutex_);
  if (!failure_.ok() && !leaving_) return;
  if (const Status status = event(); !status.ok()) {
    failure_.Update(status);
    leaving_ = false;
  }
  const Effects effects = failure_.ok() || leaving_ ? AdvanceLocked() : Effects();
  const bool wake = !ObstacleLocked().ok() || schedule_.Ready() || connecting_ > 0;
  lock.unlock();
  loop_.Apply(effects);
  if (wake) changed_.notify_all();
}

// Until the reader is attached it does not know its own workers, whose lanes would go elsewhere.
void Reader::RouteLanesLocked() {
  if (!router_ || !registration_->reached()) return;
  {
    std::lock_guard lock(known_peers_->mutex);
    if (std::exchange(peers_version_, known_peers_->version) != known_peers_->version) {
      router_->SetPeers(known_peers_->loaders, known_peers_->absent);
    }
  }
  for (const auto& [worker, reason] : connections_->TakeLost()) {
    router_->OnLost(worker, reason, loop_.Now());
  }
  const std::optional<PeerRouter::Routes> routes =
      router_->Advance(loop_.Now(), std::bind_front(&Connections::IsReady, &*connections_));
  if (!routes) return;
  connections_->SetForeignWorkers(routes->workers, router_->timeout());
  schedule_.SetHasPeers(routes->has_peers);
  Packet leases;
  for (WorkerId owner : routes->owners) {
    leases.header.mutable_routes()->add_lane_owners(static_cast<uint64_t>(owner));
  }
  schedule_.OnPacket(WorkerId::kNone, std::move(leases)).IgnoreError();
}

void Reader::SetPeers(std::vector<PeerLoader> loaders, std::vector<uint32_t> absent) {
  std::lock_guard lock(known_peers_->mutex);
  known_peers_->loaders = std::move(loaders);
  known_peers_->absent = std::move(absent);
  ++known_peers_->version;
  loop_.Post([this] {
    Handle([&] {
      RouteLanesLocked();
      return Status();
    });
  });
}

Effects Reader::AdvanceLocked() {
  Effects effects;
  const LinkId dispatcher = registration_->attached() ? registration_->link() : LinkId::kNone;
  if (leaving_) {
    if (dispatcher != left_on_) {
      *effects.Send(left_on_ = dispatcher).header.mutable_leave() = schedule_.Leave();
    }
    return effects;
  }
  if (connections_->has_lost()) RouteLanesLocked();
  for (WorkerId worker : connections_->TakeExcluded()) {
    effects.Send(dispatcher).header.set_exclude_worker(static_cast<uint64_t>(worker));
  }
  for (auto& [worker, header] : schedule_.Advance()) {
    const LinkId link = worker == WorkerId::kNone ? dispatcher : connections_->LinkOf(worker);
    effects.Send(link).header = std::move(header);
  }
  return effects;
}

void Reader::OnPacket(LinkId link, Packet packet) {
  Handle([&] {
    if (link == registration_->link()) return OnDispatcherPacketLocked(std::move(packet));
    return connections_->OnPacket(link, std::move(packet));
  });
}

Status Reader::OnDispatcherPacketLocked(Packet packet) {
  registration_->OnPacket(packet.header, warnings_);
  if (packet.header.has_welcome()) {
    connections_->OnWelcome(registration_->timeout());
    report_interval_ = std::chrono::milliseconds(packet.header.welcome().report_ms());
  }
  if (packet.header.heartbeat().has_findings()) {
    const v1::Findings& findings = packet.header.heartbeat().findings();
    if (findings_.unshared().empty() && !findings.unshared().empty()) {
      Log(LogLevel::kWarning, findings.unshared());
    }
    findings_ = findings;
  }
  if (packet.header.has_routes()) {
    connections_->OnRoutes(packet.header.routes());
    if (const size_t workers = connections_->listed(); idle_above_ > 0 && workers > idle_above_) {
      warnings_.push_back(absl::StrCat("there are ", workers, " workers but this pipeline has ",
                                       idle_above_, idle_above_ == 1 ? " lane" : " lanes",
                                       ", so some will be idle; lanes= sets their number"));
      idle_above_ = 0;
    }
    if (router_) {  // It chooses the lanes' workers, in place of this process's dispatcher.
      RouteLanesLocked();
      return {};
    }
  }
  return schedule_.OnPacket(WorkerId::kNone, std::move(packet));
}

void Reader::OnClosed(LinkId link, const Status& reason) {
  Handle([&] {
    if (link == registration_->link()) return registration_->OnClosed(reason);
    return connections_->OnClosed(link, reason);
  });
}

void Reader::OnTick(TimePoint now) {
  Handle([&] {
    if (waiting_ > 0) schedule_.OnWanted();
    schedule_.OnTick(now);
    connections_->OnTick();
    RouteLanesLocked();
    ReportLocked(/*is_last=*/false);
    if (now >= next_note_) {
      next_note_ = now + kNoteInterval;
      NoteBookmarkLocked();
    }
    return registration_->OnTick();
  });
}

void Reader::ReportLocked(bool is_last) {
  meter_.Enter(meter_.state(), environment_.Now());
  if (!registration_->attached() || report_interval_ == Duration()) return;
  if (options_.is_probe()) return;
  if (!is_last && meter_.since_report() < report_interval_) return;
  v1::Header header;
  header.mutable_heartbeat()->set_last(is_last);
  v1::ReaderReport& report = *header.mutable_heartbeat()->mutable_report() = meter_.Report();
  report.set_epoch(schedule_.epoch());
  report.set_step(schedule_.step());
  report.set_skipped(schedule_.skipped());
  report.set_skips_alone(schedule_.skips_alone());
  report.set_batches_max(schedule_.BatchesMax());
  if (meter_.present_wait() >= kLongWait) {
    report.set_awaited(MendUtf8(Message(StillWaitingLocked(schedule_.Waiting()))));
  }
  loop_.Send(registration_->link(), std::move(header));
}

void Reader::PostAdvanceLocked() {
  if (std::exchange(advance_posted_, true)) return;
  loop_.Post([this] {
    Handle([&] {
      advance_posted_ = false;
      return Status();
    });
  });
}

void Reader::Reload(std::optional<JobSpec> spec) {
  loop_.Call([&] {
    Handle([&] {
      SupersedeLocked();
      schedule_.Outdate();
      const std::string key = router_ && spec ? spec->PeerKey() : "";
      connections_->Reload(std::move(spec), key);
      if (router_) router_->Rekey(key);
      RouteLanesLocked();
      return Status();
    });
  });
}

}  // namespace headrace::service
