#include "headrace/rpc/unary.h"

namespace headrace::rpc {
namespace {

class DirectCall final : public UnaryCall {
 public:
  DirectCall(std::string method, Payload request, const CallOptions& options, Channel::Done done)
      : method_(std::move(method)),
        request_(std::move(request)),
        timeout_(options.timeout),
        guard_(options.cancellation.PassTo(cancellation_)),
        done_(std::move(done)) {}

  const std::string& method() const override { return method_; }
  const Payload& request() const override { return request_; }
  std::string host() const override { return ""; }
  std::optional<Duration> timeout() const override { return timeout_; }
  const Cancellation& cancellation() const override { return cancellation_; }
  bool has_token() const override { return true; }

  void Answer(Payload response) override { std::exchange(done_, nullptr)(std::move(response)); }
  void Fail(const Status& status, const Trailers& /*trailers*/) override {
    std::exchange(done_, nullptr)(status);
  }

 private:
  const std::string method_;
  const Payload request_;
  const std::optional<Duration> timeout_;
  const Cancellation cancellation_;
  const Cancellation::Guard guard_;
  Channel::Done done_;
};

class Direct final : public Channel {
 public:
  explicit Direct(std::shared_ptr<UnaryService> service) : service_(std::move(service)) {}

  void Call(const std::string& method, Payload request, const CallOptions& options,
            Done done) override {
    service_->OnCall(
        std::make_shared<DirectCall>(method, std::move(request), options, std::move(done)));
  }

 private:
  const std::shared_ptr<UnaryService> service_;
};

}  // namespace

ChannelPtr DirectChannel(std::shared_ptr<UnaryService> service) {
  return std::make_shared<Direct>(std::move(service));
}

}  // namespace headrace::rpc
