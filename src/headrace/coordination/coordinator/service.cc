#include "headrace/coordination/coordinator/service.h"

#include "headrace/base/log.h"

namespace headrace::coordination {

class Service::Events final : public rpc::StreamEvents {
 public:
  Events(Service& service, LinkId link) : service_(service), link_(link) {}

  void OnFrame(rpc::Frame frame) override {
    v1::Request request;
    const bool is_sound = FromFrame(frame, request);
    frame.clear();
    service_.Handle([&](Coordinator& coordinator, TimePoint now) {
      if (!service_.streams_.contains(link_)) return Effects();
      return is_sound ? coordinator.OnRequest(link_, std::move(request), now)
                      : Effects{.close = {link_}};
    });
  }

  void OnClosed(const Status& reason) override {
    service_.Handle([&](Coordinator& coordinator, TimePoint now) {
      if (const auto stream = service_.streams_.extract(link_)) stream.mapped()->Close(reason);
      return coordinator.OnClosed(link_, now);
    });
  }

 private:
  Service& service_;
  LinkId link_;
};

Service::Service(Options options, Environment& environment)
    : environment_(environment),
      clock_(environment.Now(), 5 * kTick),
      coordinator_(std::move(options), environment.NewSeed()) {}

Status Service::Start(Durability durability, std::function<void(v1::Reply)> gateway) {
  gateway_ = std::move(gateway);
  if (durability.journal) {
    const std::string name = durability.journal->Name();
    on_failure_ = std::move(durability.on_failure);
    committer_.emplace(
        std::move(durability.journal),
        Committer::Options{[this] { return coordinator_.Snapshot(); }, durability.compact_bytes},
        environment_);
    HR_RETURN_IF_ERROR(committer_->Recover([&](const Records& records) {
      return WithContext(coordinator_.Recover(records, clock_.now()), name);
    }));
  } else {
    HR_RETURN_IF_ERROR(coordinator_.Recover({}, clock_.now()));
  }
  const auto tick = [this] {
    Handle([](Coordinator& coordinator, TimePoint now) { return coordinator.OnTick(now); });
  };
  ticker_.emplace("headrace-tick", kTick, tick, environment_);
  return {};
}

void Service::Stop() {
  ticker_.reset();
  {
    std::lock_guard lock(mutex_);
    stopped_ = true;
  }
  committer_.reset();  // Commits in progress still send their replies.
  std::lock_guard lock(mutex_);
  for (const auto& [link, stream] : std::exchange(streams_, {})) {
    stream->Close(Unavailable("the coordinator is stopping"));
  }
}

rpc::Accept Service::Acceptor() {
  return [this](const rpc::StreamPtr& stream) {
    std::lock_guard lock(mutex_);
    const auto link = static_cast<LinkId>(++last_link_);
    if (stopped_) {
      stream->Close(Unavailable("the coordinator is stopping"));
    } else {
      streams_[link] = stream;
    }
    return std::make_shared<Events>(*this, link);
  };
}

void Service::Submit(v1::Request request) {
  Handle([&](Coordinator& coordinator, TimePoint now) {
    return coordinator.OnRequest(LinkId::kGateway, std::move(request), now);
  });
}

void Service::Describe(v1::RunStatus& run) {
  std::lock_guard lock(mutex_);
  coordinator_.Describe(clock_.Advance(environment_.Now()), run);
}

template <typename Event>
void Service::Handle(Event event) {
  std::lock_guard lock(mutex_);
  if (stopped_) return;
  Effects effects = event(coordinator_, clock_.Advance(environment_.Now()));
  if (!committer_ || (effects.journal.empty() && commits_under_way_ == 0))
    return DeliverLocked(effects);
  if (effects.journal.empty() && effects.send.empty() && effects.close.empty() &&
      effects.log.empty())
    return;
  ++commits_under_way_;
  Records records = std::move(effects.journal);
  committer_->Commit(std::move(records),
                     [this, effects = std::move(effects)](const Status& status) {
                       std::lock_guard relock(mutex_);
                       if (status.ok()) {
                         --commits_under_way_;
                         DeliverLocked(effects);
                       } else if (on_failure_) {
                         std::exchange(on_failure_, nullptr)(status);
                       }
                     });
}

void Service::DeliverLocked(const Effects& effects) {
  for (const auto& [link, reply] : effects.send) {
    if (link == LinkId::kGateway) {
      gateway_(reply);
    } else if (const auto stream = streams_.find(link); stream != streams_.end()) {
      stream->second->Send(ToFrame(reply));
    }
  }
  for (LinkId link : effects.close) {
    if (const auto stream = streams_.extract(link)) {
      stream.mapped()->Close(Unavailable("the link is replaced, or has broken the protocol"));
    }
  }
  for (const std::string& line : effects.log) Log(LogLevel::kInfo, line);
}

}  // namespace headrace::coordination
