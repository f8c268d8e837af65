// What a stock client's call comes to in our own requests, whichever dialect it was in.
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

struct Script {
  // Each is made once the one before has succeeded.
  std::vector<v1::Request> steps;
  // The response, from the last step's reply. Not set: an empty one.
  std::function<StatusOr<std::string>(const v1::Reply&)> respond;
  // A living client never gives such a call up, so if it is cancelled, the connection has gone.
  bool is_lifeline = false;
};

// `method` is the last part of the call's path. `job` is the one to which JAX's task numbers
// belong.
StatusOr<Script> TranslateJax(const std::string& method, const rpc::UnaryCall& call,
                              const std::string& job);
StatusOr<Script> TranslateTensorflow(const std::string& method, const rpc::UnaryCall& call);

// The rest is for those two.

template <typename Message>
StatusOr<Message> Parse(const rpc::UnaryCall& call) {
  Message message;
  if (message.ParseFromString(rpc::Joined(call.request()))) return message;
  return InvalidArgument(
      "the request is malformed; for JAX, only the protocol of 0.10.2 is spoken");
}

// `usual_timeout` is the heartbeat timeout to assume until a heartbeat tells it.
Script Register(const Caller& caller, const rpc::UnaryCall& call, bool recoverable,
                Duration usual_timeout);
Script WaitForAll(const Caller& caller, const rpc::UnaryCall& call,
                  const stock::RunResponse::Devices& devices);
Script Heartbeat(const Caller& caller, const rpc::UnaryCall& call);
Script Poll(const Caller& caller);
Script Leave(const Caller& caller);
Script Insert(const Caller& caller, const stock::Pair& pair, bool overwrite);
// None unless the method reads, increments or deletes a key.
std::optional<Script> UseKey(const std::string& method, const Caller& caller,
                             const std::string& key, int64_t increment);
Script Barrier(const Caller& caller, const std::string& name, int64_t counter, const Tasks& members,
               int64_t timeout_ms);
Script CancelBarrier(const Caller& caller, const std::string& name, int64_t counter);
Script AgreeOnAlive(const Caller& caller, const Tasks& members);
Script Watch(const Caller& caller, int64_t version);

v1::Request RequestOf(const Caller& caller);
// A little less than the caller will wait, so that it hears from us who is missing.
uint64_t TimeoutMillisecondsOf(const rpc::UnaryCall& call);

// Fills in all of either dialect's form of a task's state but the task.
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
