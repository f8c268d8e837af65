#include "headrace/service/worker/worker_registration.h"

#include "headrace/base/log.h"
#include "headrace/cluster/address.h"
#include "headrace/cluster/locator.h"
#include "headrace/service/placement.h"

namespace headrace::service {
namespace {

constexpr Duration kLogInterval = std::chrono::seconds(30);

}  // namespace

WorkerRegistration::WorkerRegistration(Options options, EventLoop& loop)
    : options_(std::move(options)), loop_(loop), link_(options_.dial, loop, options_.info.id()) {
  *join_.mutable_join() = options_.info;
}

void WorkerRegistration::OnPacket(const v1::Header& header) {
  link_.OnPacket(header);
  if (!header.has_welcome()) return;
  Log(LogLevel::kInfo, "joined the dispatcher at " + options_.dispatcher);
  next_log_ = {};
  WarnOfLoopback();
}

void WorkerRegistration::WarnOfLoopback() {
  const v1::WorkerInfo& info = options_.info;
  if (!IsLoopback(info.address()) || !ServesOtherHosts(info, v1::Attach::AUTO)) return;
  const StatusOr<Locator> locator = Locator::Parse(options_.dispatcher);
  const StatusOr<Address> dispatcher = locator.ok() ? locator->Resolve() : locator.status();
  if (!dispatcher.ok() || IsLoopback(dispatcher->ToString()) || dispatcher->host == HostName()) {
    return;
  }
  if (std::exchange(warned_of_loopback_, true)) return;
  Log(LogLevel::kWarning,
      absl::StrCat("this worker advertises ", info.address(),
                   ", which trainers on other hosts cannot reach; give it --listen 0.0.0.0:0, and "
                   "--advertise with a name or an address of this host"));
}

Status WorkerRegistration::CheckIsMeant(const v1::Open& open) const {
  if (open.worker() == 0 || open.worker() == options_.info.id()) return {};
  return Unavailable("another worker answers there");
}

void WorkerRegistration::OnClosed(const Status& reason, bool by_silence) {
  link_.OnClosed();
  if (options_.on_lost) options_.on_lost(by_silence);
  const std::string peer = "the dispatcher at " + options_.dispatcher;
  if (!rpc::IsPreemption(reason)) {
    ended_ = true;
    if (options_.on_refused)
      options_.on_refused(WithContext(reason, peer + " refused this worker"));
    return;
  }
  if (loop_.Now() < next_log_) return;
  next_log_ = loop_.Now() + kLogInterval;
  Log(LogLevel::kInfo, "waiting for " + peer + ": " + Message(reason));
}

void WorkerRegistration::OnTick() {
  if (ended_) return;
  if (const Status status = link_.Poll(join_); !status.ok()) OnClosed(status, /*by_silence=*/true);
}

void WorkerRegistration::Leave() {
  ended_ = true;
  loop_.Close(link_.id(), Error(StatusCode::kAborted, "the worker is draining"));
}

}  // namespace headrace::service
