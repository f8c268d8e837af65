// gRPC calls of one request and one response, as bytes. Other systems' protocols are made of them.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "headrace/base/clock.h"
#include "headrace/base/file_descriptor.h"
#include "headrace/cluster/address.h"
#include "headrace/rpc/trust.h"

namespace headrace::rpc {

using Trailers = std::map<std::string, std::string>;

// A call that a server has received. It may wait for any time, and holds no thread. Thread-safe.
class UnaryCall {
 public:
  virtual ~UnaryCall() = default;

  virtual const std::string& method() const = 0;
  virtual const std::string& request() const = 0;
  // The caller's address, without the port.
  virtual std::string host() const = 0;
  // How long the caller would wait when the call arrived, if it said.
  virtual std::optional<Duration> timeout() const = 0;
  virtual bool cancelled() const = 0;

  // One of these must be called, once, even if the caller has gone.
  virtual void Answer(const std::string& response) = 0;
  virtual void Fail(const Status& status, const Trailers& trailers) = 0;
};

using UnaryCallPtr = std::shared_ptr<UnaryCall>;

// Called on gRPC's threads. Must not block.
class UnaryService {
 public:
  virtual ~UnaryService() = default;
  virtual void OnCall(UnaryCallPtr call) = 0;
  // The caller has gone or given up. This may come before OnCall or after the answer.
  virtual void OnCancel(UnaryCallPtr call) = 0;
  // For a call that the server refuses itself.
  virtual Trailers TrailersOfRefusal() const { return {}; }
};

// Serves the connections that it is given, to trusted callers only.
class UnaryServer {
 public:
  // Borrows `service`.
  static std::unique_ptr<UnaryServer> Start(UnaryService& service, Trust trust,
                                            size_t request_bytes_max);
  // Cancels the calls that are open, and waits until the service has finished them.
  virtual ~UnaryServer() = default;

  virtual void Adopt(FileDescriptor connection) = 0;
};

// Calls to one address. It connects at the first, and again when it has to. Thread-safe.
class Channel {
 public:
  using Done = std::function<void(StatusOr<std::string>)>;

  static std::shared_ptr<Channel> Open(const Address& address);
  virtual ~Channel() = default;

  // `done` is called on one of gRPC's threads.
  virtual void Call(const std::string& method, const std::string& request, Duration timeout,
                    Done done) = 0;
};

}  // namespace headrace::rpc
