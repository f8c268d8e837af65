// Streams and unary calls to a server in this process.
#include <mutex>
#include <utility>

#include "headrace/rpc/unary.h"

namespace headrace::rpc {
namespace {

class DirectStream final : public Stream {
 public:
  explicit DirectStream(EventsPtr peer) : peer_(std::move(peer)) {}

  void Send(Frame frame) override {
    std::lock_guard lock(mutex_);
    if (peer_) peer_->OnFrame(std::move(frame));
  }

  void Close(const Status& reason) override {
    std::lock_guard lock(mutex_);
    if (peer_) std::exchange(peer_, nullptr)->OnClosed(reason);
  }

 private:
  std::mutex mutex_;
  EventsPtr peer_;  // Guarded by mutex_. Null once closed.
};

class DirectCall final : public UnaryCall {
 public:
  DirectCall(std::string method, Payload request, const CallOptions& options, Channel::Done done)
      : UnaryCall(std::move(method), std::move(request), /*has_token=*/true),
        guard_(options.cancellation.PassTo(cancellation_)),
        done_(std::move(done)) {
    timeout_ = options.timeout;
  }

  std::string host() const override { return ""; }

  void Answer(Payload response) override { std::exchange(done_, nullptr)(std::move(response)); }
  void Fail(const Status& status, const Trailers& /*trailers*/) override {
    std::exchange(done_, nullptr)(status);
  }

 private:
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

Dial DialDirect(Accept accept) {
  return [accept = std::move(accept)](EventsPtr caller) {
    return std::make_shared<DirectStream>(
        accept(std::make_shared<DirectStream>(std::move(caller))));
  };
}

ChannelPtr DirectChannel(std::shared_ptr<UnaryService> service) {
  return std::make_shared<Direct>(std::move(service));
}

}  // namespace headrace::rpc
