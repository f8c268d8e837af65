// Unary calls that share one stream, which costs far less for each than gRPC does.
//
// A frame's first part is a kind in one byte, and a call's id and a number in 64 little-endian bits
// each. By kind, the number and the text after it are:
//   call     the timeout in microseconds, or -1; the method. The other parts are the request.
//   answer   nothing. The other parts are the response.
//   failure  the status code; its message.
//   cancel   nothing.
#pragma once

#include <map>
#include <mutex>

#include "headrace/rpc/unary.h"

namespace headrace::rpc {

// Hands the calls of each stream to `service`, which must outlive the streams' events.
Accept ServeCalls(UnaryService& service);
// Likewise, for calls that another server makes on behalf of a stock client. That server's token
// must give the client no rights, so `trust` must admit its host, and has_token() is false.
Accept ServeForwardedCalls(UnaryService& service, Trust trust);
// The method name of the streams that carry forwarded calls.
inline std::string ForwardedMethod(const std::string& method) { return method + "Forwarded"; }

// The caller's end of one stream. Once that has closed, every call fails.
class StreamChannel final : public Channel, public std::enable_shared_from_this<StreamChannel> {
 public:
  ~StreamChannel() override { Close(CallerGone()); }

  // Called once. Calls that are made before it returns wait.
  void Connect(const Dial& dial);
  void Close(const Status& reason);
  // OK until it has closed.
  Status end() const;

  void Call(const std::string& method, Payload request, const CallOptions& options,
            Done done) override;

 private:
  class Events;

  struct Pending {
    Done done;
    std::shared_ptr<StreamChannel> channel;
    Cancellation::Guard guard;
  };

  // False if the call has ended before.
  bool Finish(uint64_t id, StatusOr<Payload> result);
  void Send(Frame frame);

  mutable std::mutex mutex_;  // Guards all below.
  StreamPtr stream_;
  std::vector<Frame> backlog_;
  Status end_;
  uint64_t last_id_ = 0;
  std::map<uint64_t, Pending> pending_;
};

}  // namespace headrace::rpc
