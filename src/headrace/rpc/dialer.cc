#include "headrace/rpc/dialer.h"

#include "headrace/rpc/handshake.h"
#include "headrace/rpc/stream_calls.h"

namespace headrace::rpc {

struct Dialer::State {
  static Status Stopping() { return Unavailable("this process is stopping"); }

  // Null once the dialer has gone.
  std::shared_ptr<StreamChannel> Connect(const Address& address, bool with_token) {
    TcpLoop::Service kind = service;
    if (!with_token) kind.method = ForwardedMethod(service.method);
    std::lock_guard lock(mutex);
    if (!loop) return nullptr;
    auto channel = std::make_shared<StreamChannel>();
    std::erase_if(streams, [](const auto& each) { return each.expired(); });
    streams.push_back(channel);
    channel->Connect(
        [&](EventsPtr events) { return loop->Dial(address, kind, std::move(events)); });
    return channel;
  }

  const TcpLoop::Service service;
  std::mutex mutex;  // Guards all below.
  TcpLoop* loop;
  std::map<std::pair<std::string, bool>, std::weak_ptr<Channel>> routes;
  std::vector<std::weak_ptr<StreamChannel>> streams;
};

class Dialer::Route final : public Channel, public std::enable_shared_from_this<Route> {
 public:
  Route(std::shared_ptr<State> dialer, Address address, bool with_token)
      : dialer_(std::move(dialer)), address_(std::move(address)), with_token_(with_token) {}

  void Call(const std::string& method, Payload request, const CallOptions& options,
            Done done) override {
    std::unique_lock lock(mutex_);
    if (!grpc_ && (!stream_ || !stream_->end().ok()))
      stream_ = dialer_->Connect(address_, with_token_);
    const std::shared_ptr<StreamChannel> stream = stream_;
    const bool by_grpc = grpc_ != nullptr;
    lock.unlock();
    if (by_grpc) return CallByGrpc(method, std::move(request), options, std::move(done));
    if (!stream) return done(State::Stopping());
    stream->Call(method, request, options,
                 [self = shared_from_this(), stream, method, request, options,
                  done = std::move(done)](StatusOr<Payload> response) {
                   if (response.ok() || stream->end() != NotHeadrace()) {
                     return done(std::move(response));
                   }
                   self->CallByGrpc(method, request, options, done);
                 });
  }

 private:
  void CallByGrpc(const std::string& method, Payload request, const CallOptions& options,
                  Done done) {
    std::unique_lock lock(mutex_);
    if (!grpc_) grpc_ = Channel::Open(address_, dialer_->service.credentials.tls);
    const ChannelPtr grpc = grpc_;
    lock.unlock();
    grpc->Call(
        method, std::move(request), options,
        [self = shared_from_this(), grpc, done = std::move(done)](StatusOr<Payload> response) {
          const Status& status = response.status();
          if (absl::IsUnavailable(status) || absl::IsPermissionDenied(status)) self->Forget(grpc);
          done(std::move(response));
        });
  }

  // The next server at this address may be ours or a stock one.
  void Forget(const ChannelPtr& grpc) {
    std::lock_guard lock(mutex_);
    if (grpc_ == grpc) grpc_ = nullptr;
  }

  const std::shared_ptr<State> dialer_;
  const Address address_;
  const bool with_token_;
  std::mutex mutex_;  // Guards all below.
  std::shared_ptr<StreamChannel> stream_;
  ChannelPtr grpc_;  // Set while the server is known not to be ours.
};

Dialer::Dialer(TcpLoop& loop, TcpLoop::Service service)
    : state_([&] {
        service.may_be_foreign = true;
        return new State{.service = std::move(service), .loop = &loop};
      }()) {}

Dialer::~Dialer() {
  std::unique_lock lock(state_->mutex);
  state_->loop = nullptr;
  const auto streams = std::exchange(state_->streams, {});
  lock.unlock();
  for (const auto& each : streams) {
    if (const auto stream = each.lock()) stream->Close(State::Stopping());
  }
}

ChannelPtr Dialer::Open(const Address& address, bool with_token) {
  std::lock_guard lock(state_->mutex);
  const std::pair key(address.ToString(), with_token);
  if (ChannelPtr known = state_->routes[key].lock()) return known;
  std::erase_if(state_->routes, [](const auto& each) { return each.second.expired(); });
  auto route = std::make_shared<Route>(state_, address, with_token);
  state_->routes[key] = route;
  return route;
}

}  // namespace headrace::rpc
