// Calls of one request and one response, as bytes. Other systems' protocols are made of them. They
// travel by gRPC or, between our own processes, on a stream: see stream_calls.h.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "headrace/base/cancellation.h"
#include "headrace/base/clock.h"
#include "headrace/cluster/address.h"
#include "headrace/rpc/socket.h"
#include "headrace/rpc/stream.h"
#include "headrace/rpc/tls.h"
#include "headrace/rpc/trust.h"

namespace headrace::rpc {

using Trailers = std::map<std::string, std::string>;

// A request or a response: the concatenation of these buffers, whose bytes must not change. Our
// streams preserve the boundaries between the buffers, and gRPC does not.
using Payload = Frame;

inline Payload PayloadOf(std::string bytes) { return {Buffer::Adopt(std::move(bytes))}; }

inline size_t SizeOf(const Payload& payload) {
  size_t size = 0;
  for (const Buffer& part : payload) size += part.size();
  return size;
}

inline std::string Joined(const Payload& payload) {
  std::string bytes;
  bytes.reserve(SizeOf(payload));
  for (const Buffer& part : payload) bytes += part.view();
  return bytes;
}

// A call that a server has received. It may wait for any time, and holds no thread. Thread-safe.
class UnaryCall {
 public:
  virtual ~UnaryCall() = default;

  const std::string& method() const { return method_; }
  const Payload& request() const { return request_; }
  // The caller's address, without the port.
  virtual std::string host() const = 0;
  // Differs between two calls that have come over different connections, where that is known.
  virtual std::string connection() const { return host(); }
  // How long the caller would wait when the call arrived, if it said.
  std::optional<Duration> timeout() const { return timeout_; }
  // Cancelled when the caller has gone or given up. The service may cancel it too.
  const Cancellation& cancellation() const { return cancellation_; }
  // False for a caller that was admitted only by --trust.
  bool has_token() const { return has_token_; }

  // One of these must be called, once, even if the caller has gone.
  virtual void Answer(Payload response) = 0;
  virtual void Fail(const Status& status, const Trailers& trailers) = 0;

 protected:
  UnaryCall(std::string method, Payload request, bool has_token,
            const Cancellation& cancellation = Cancellation())
      : method_(std::move(method)),
        request_(std::move(request)),
        has_token_(has_token),
        cancellation_(cancellation) {}

  // None of these changes once the service has the call.
  const std::string method_;
  Payload request_;
  const bool has_token_;
  const Cancellation cancellation_;
  std::optional<Duration> timeout_;
};

inline Status CallerGone() { return Error(StatusCode::kCancelled, "the caller has given up"); }

using UnaryCallPtr = std::shared_ptr<UnaryCall>;

// Called on a transport's threads. Must not block.
class UnaryService {
 public:
  virtual ~UnaryService() = default;
  virtual void OnCall(UnaryCallPtr call) = 0;
  // The trailers for a call that the server refuses before it reaches OnCall.
  virtual Trailers TrailersOfRefusal() const { return {}; }
};

// The service that answers stock clients on one of our ports. Their calls carry no token.
struct StockService {
  UnaryService* service = nullptr;  // Borrowed. It may drop a call, which is then Unavailable.
  std::string method_prefix;        // No other call reaches the service.
  Trust trust;
  size_t request_bytes_max = 0;
  // Keep-alive pings detect a cut link, but also drop a caller that is suspended for 30 s.
  bool pings_callers = false;
};

// A gRPC server for trusted callers. It has no listener and gets its connections from Adopt,
// because gRPC's listener stops for good once the process has run out of descriptors.
class UnaryServer {
 public:
  // `tls` is that of the port which the connections come from.
  static std::unique_ptr<UnaryServer> Start(StockService stock, TlsPtr tls);
  // Cancels the calls that are open, and waits until the service has finished them.
  virtual ~UnaryServer() = default;

  virtual void Adopt(PendingConnection connection) = 0;
  // Closes all connections, so that callers get Unavailable. Without this, those who call while the
  // server is being destroyed would get Cancelled.
  virtual void HangUp() = 0;
  // Whether a response is still on its way out.
  virtual bool answering() const = 0;
};

struct CallOptions {
  Cancellation cancellation;  // Ends the call at once, with its reason.
  // Only informs the server. The caller must enforce it, through `cancellation`.
  std::optional<Duration> timeout;
};

// Makes calls to one address. It connects at the first call, and reconnects as needed. Thread-safe.
class Channel {
 public:
  using Done = std::function<void(StatusOr<Payload>)>;

  // Opens a gRPC channel, which is unencrypted if `tls` is null.
  static std::shared_ptr<Channel> Open(const Address& address, const TlsPtr& tls);
  virtual ~Channel() = default;

  // `done` is called once, on any thread, perhaps before this returns, and must not block. The call
  // goes on if the channel is dropped.
  virtual void Call(const std::string& method, Payload request, const CallOptions& options,
                    Done done) = 0;
};

using ChannelPtr = std::shared_ptr<Channel>;

// Calls a service in this process, on the caller's thread. A call that is cancelled ends only when
// the service has finished it.
ChannelPtr DirectChannel(std::shared_ptr<UnaryService> service);

}  // namespace headrace::rpc
