// Translates the calls of stock JAX and TensorFlow clients into the coordinator's own requests.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "headrace/coordination/wire.h"
#include "headrace/proto/stock_coordination.pb.h"
#include "headrace/rpc/unary.h"

namespace headrace::compat {

using Caller = v1::Request::Caller;
using Tasks = std::vector<v1::Task>;

struct Translation {
  // Each is made once the one before has succeeded.
  std::vector<v1::Request> steps;
  // The response, from the last step's reply. Not set: an empty one.
  std::function<StatusOr<std::string>(const v1::Reply&)> respond;
  // A live client never cancels this call, so a cancellation means that its connection is gone.
  bool detects_disconnect = false;
};

// `method` is the last part of the call's path. `job` is the one to which JAX's task numbers
// belong.
StatusOr<Translation> TranslateJax(const std::string& method, const rpc::UnaryCall& call,
                                   const std::string& job);
StatusOr<Translation> TranslateTensorflow(const std::string& method, const rpc::UnaryCall& call);

// The rest are helpers for those two functions.

template <typename Message>
StatusOr<Message> Parse(const rpc::UnaryCall& call) {
  Message message;
  if (message.ParseFromString(rpc::Joined(call.request()))) return message;
  return InvalidArgument(
      "the request is malformed; for JAX, only the protocol of 0.10.2 is spoken");
}

// `usual_timeout` is the heartbeat timeout to assume until a heartbeat tells it.
Translation Register(const Caller& caller, const rpc::UnaryCall& call, bool recoverable,
                     Duration usual_timeout);
Translation WaitForAll(const Caller& caller, const rpc::UnaryCall& call,
                       const stock::RunResponse::Devices& devices);
Translation Heartbeat(const Caller& caller, const rpc::UnaryCall& call);
Translation Poll(const Caller& caller);
Translation Leave(const Caller& caller);
Translation Insert(const Caller& caller, const stock::Pair& pair, bool overwrite);
// None unless the method reads, increments or deletes a key.
std::optional<Translation> UseKey(const std::string& method, const Caller& caller,
                                  const std::string& key, int64_t increment);
Translation Barrier(const Caller& caller, const std::string& name, int64_t counter,
                    const Tasks& members, int64_t timeout_ms);
Translation CancelBarrier(const Caller& caller, const std::string& name, int64_t counter);
Translation AgreeOnAlive(const Caller& caller, const Tasks& members);
Translation Watch(const Caller& caller, int64_t version);

v1::Request RequestOf(const Caller& caller);
// A little less than the caller's deadline, so that our error, which names the missing tasks,
// arrives first.
uint64_t TimeoutMillisecondsOf(const rpc::UnaryCall& call);

// Fills in a task's state in either dialect's message, except for the task's name.
template <typename State>
void Describe(const v1::TaskStatus& status, State& state) {
  constexpr int kDisconnected = 2;
  constexpr int kConnected = 3;
  constexpr int kError = 4;
  const bool has_failed = status.state() == v1::TaskStatus::FAILED;
  state.set_state(status.state() == v1::TaskStatus::ALIVE ? kConnected
                  : has_failed                            ? kError
                                                          : kDisconnected);
  state.set_incarnation(status.incarnation());
  if (!has_failed) return;
  state.set_code(status.failure().code());
  state.set_message(status.failure().message());
}

}  // namespace headrace::compat
