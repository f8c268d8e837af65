#include "headrace/compat/tf_data/gateway/publish.h"

#include <future>

#include "headrace/compat/tf_data/gateway/dataset.h"
#include "headrace/rpc/retry.h"
#include "headrace/service/dispatcher_link.h"
#include "headrace/service/event_loop.h"

namespace headrace::compat::tf_data {
namespace {

class Publisher final : private service::EventLoop::Handler {
 public:
  Publisher(rpc::Dial dial, service::Packet request)
      : dial_(std::move(dial)), request_(std::move(request)) {
    loop_.Start(*this);
  }
  ~Publisher() override { loop_.Stop(Error(StatusCode::kCancelled, "done")); }

  std::future<Status> outcome() { return std::move(future_); }
  // Stops, and says why the last link closed, if one has.
  Status GiveUp() {
    loop_.Stop(Error(StatusCode::kCancelled, "given up"));
    return link_failure_;
  }

 private:
  void OnTick(TimePoint now) override {
    if (done_ || link_ != service::LinkId::kNone || !backoff_.Due(now)) return;
    link_ = loop_.Dial(dial_);
    loop_.Send(link_, request_);
  }

  void OnPacket(service::LinkId, service::Packet packet) override {
    gateway::AdapterMessage message;
    if (message.ParseFromString(packet.header.adapter()) && message.has_published()) {
      Finish(service::FromFault(message.published()));
    }
  }

  void OnClosed(service::LinkId, const Status& reason) override {
    link_ = service::LinkId::kNone;
    link_failure_ = reason;
    backoff_.Failed(loop_.Now());
    if (!rpc::IsPreemption(reason)) Finish(reason);
  }

  void Finish(const Status& status) {
    if (!std::exchange(done_, true)) promise_.set_value(status);
  }

  const rpc::Dial dial_;
  const service::Packet request_;
  std::promise<Status> promise_;
  std::future<Status> future_ = promise_.get_future();
  rpc::Backoff backoff_{Entropy()};
  service::LinkId link_ = service::LinkId::kNone;
  Status link_failure_;
  bool done_ = false;
  service::EventLoop loop_;
};

}  // namespace

Status Publish(const Locator& dispatcher, const rpc::Credentials& credentials,
               const std::string& name, const service::JobSpec& spec,
               const std::string& element_spec, const Wait& wait) {
  gateway::AdapterMessage message;
  gateway::Dataset& record = *message.mutable_publish();
  record.set_name(name);
  *record.mutable_job() = spec.job;
  record.mutable_metadata()->set_element_spec(element_spec);
  // Check here first: for a dataset that is too large, the dispatcher would only close the link.
  HR_RETURN_IF_ERROR(Dataset::Publish(record, spec.constants).status());

  HR_ASSIGN_OR_RETURN(const auto loop, rpc::TcpLoop::Make());
  Publisher publisher(service::DialDispatcher(*loop, dispatcher, credentials),
                      ToPacket(message, spec.constants));
  std::future<Status> outcome = publisher.outcome();
  const TimePoint start = Clock::now();
  while (outcome.wait_for(service::EventLoop::kTick) != std::future_status::ready) {
    if (wait.go_on && !wait.go_on()) return Error(StatusCode::kCancelled, "interrupted");
    if (wait.timeout && Clock::now() - start > *wait.timeout) {
      const Status failure = publisher.GiveUp();
      return Unavailable("the dispatcher at ", dispatcher.ToString(), " did not answer within ",
                         Seconds(*wait.timeout), " s",
                         failure.ok() ? "" : " (" + Message(failure) + ")");
    }
  }
  return outcome.get();
}

}  // namespace headrace::compat::tf_data
