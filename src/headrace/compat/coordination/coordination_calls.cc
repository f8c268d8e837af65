#include "headrace/compat/coordination/coordination_calls.h"

#include <algorithm>

namespace headrace::compat {
namespace {

using Operation = v1::Request::KeyOperation;
using coordination::ToMilliseconds;

StatusOr<std::string> RespondWithRun(const v1::Reply& reply) {
  stock::RunResponse response;
  response.set_run(reply.run());
  for (const v1::Devices& devices : reply.devices()) {
    response.mutable_devices()->mutable_items()->MergeFrom(devices.items());
  }
  return response.SerializeAsString();
}

std::string PairResponse(const std::string& key, const std::string& value) {
  stock::PairResponse response;
  response.mutable_pair()->set_key(key);
  response.mutable_pair()->set_value(value);
  return response.SerializeAsString();
}

Translation OfKey(const Caller& caller, Operation::Kind kind, const std::string& key) {
  v1::Request request = RequestOf(caller);
  request.mutable_key()->set_kind(kind);
  request.mutable_key()->set_key(key);
  return {{std::move(request)}};
}

Translation OfBarrier(const Caller& caller, const std::string& name, const Tasks& members) {
  v1::Request request = RequestOf(caller);
  request.mutable_barrier()->set_name(name);
  request.mutable_barrier()->mutable_members()->Assign(members.begin(), members.end());
  return {{std::move(request)}};
}

}  // namespace

v1::Request RequestOf(const Caller& caller) {
  v1::Request request;
  *request.mutable_caller() = caller;
  return request;
}

uint64_t TimeoutMillisecondsOf(const rpc::UnaryCall& call) {
  if (!call.timeout()) return 0;
  const Duration margin = std::min<Duration>(*call.timeout() / 4, std::chrono::seconds(2));
  return std::max<uint64_t>(1, ToMilliseconds(*call.timeout() - margin));
}

Translation Register(const Caller& caller, const rpc::UnaryCall& call, bool recoverable,
                     Duration usual_timeout) {
  v1::Request request = RequestOf(caller);
  request.set_timeout_ms(TimeoutMillisecondsOf(call));
  v1::Request::Join& join = *request.mutable_join();
  *join.mutable_task() = caller.task();
  join.set_incarnation(caller.incarnation());
  join.set_host(call.host());
  join.set_recoverable(recoverable);
  join.set_will_wait(true);
  join.set_heartbeat_timeout_ms(ToMilliseconds(usual_timeout));
  return {{std::move(request)}, RespondWithRun};
}

Translation WaitForAll(const Caller& caller, const rpc::UnaryCall& call,
                       const stock::RunResponse::Devices& devices) {
  v1::Request request = RequestOf(caller);
  request.set_timeout_ms(TimeoutMillisecondsOf(call));
  *request.mutable_wait_for_all()->mutable_devices()->mutable_items() = devices.items();
  request.mutable_wait_for_all()->set_wants_devices(!devices.items().empty());
  return {{std::move(request)}, RespondWithRun, /*detects_disconnect=*/true};
}

Translation Heartbeat(const Caller& caller, const rpc::UnaryCall& call) {
  v1::Request request = RequestOf(caller);
  // The client's period and its deadline are each half of its timeout.
  request.mutable_heartbeat()->set_heartbeat_timeout_ms(
      ToMilliseconds(2 * call.timeout().value_or(Duration())));
  return {{std::move(request)}, RespondWithRun};
}

Translation Poll(const Caller& caller) {
  v1::Request request = RequestOf(caller);
  request.mutable_await_failure();
  return {.steps = {std::move(request)}, .detects_disconnect = true};
}

Translation Leave(const Caller& caller) {
  v1::Request request = RequestOf(caller);
  request.mutable_leave();
  return {{std::move(request)}};
}

Translation Insert(const Caller& caller, const stock::Pair& pair, bool overwrite) {
  Translation translation =
      OfKey(caller, overwrite ? Operation::SET : Operation::INSERT, pair.key());
  translation.steps[0].mutable_key()->set_value(pair.value());
  return translation;
}

std::optional<Translation> UseKey(const std::string& method, const Caller& caller,
                                  const std::string& key, int64_t increment) {
  if (method == "DeleteKeyValue") return OfKey(caller, Operation::DELETE, key);
  Translation translation;
  if (method == "GetKeyValue" || method == "TryGetKeyValue") {
    translation = OfKey(caller, method == "GetKeyValue" ? Operation::GET : Operation::TRY_GET, key);
    translation.respond = [key](const v1::Reply& reply) -> StatusOr<std::string> {
      if (reply.has_value()) return PairResponse(key, reply.value());
      return Error(StatusCode::kNotFound, "there is no key ", Quoted(key));
    };
  } else if (method == "IncrementKeyValue") {
    translation = OfKey(caller, Operation::ADD, key);
    translation.steps[0].mutable_key()->set_amount(increment);
    translation.respond = [key](const v1::Reply& reply) {
      return PairResponse(key, absl::StrCat(reply.number()));
    };
  } else if (method == "GetKeyValueDir") {
    translation = OfKey(caller, Operation::LIST, key);
    translation.respond = [](const v1::Reply& reply) {
      stock::DirectoryResponse response;
      for (const v1::Reply::Entry& entry : reply.entries()) {
        stock::Pair& pair = *response.add_pairs();
        pair.set_key(entry.key());
        pair.set_value(entry.value());
      }
      return response.SerializeAsString();
    };
  } else {
    return std::nullopt;
  }
  return translation;
}

Translation Barrier(const Caller& caller, const std::string& name, int64_t counter,
                    const Tasks& members, int64_t timeout_ms) {
  Translation translation = OfBarrier(caller, name, members);
  translation.steps[0].mutable_barrier()->set_counter(std::max<int64_t>(counter, 0));
  translation.steps[0].set_timeout_ms(std::max<int64_t>(timeout_ms, 1));
  translation.respond = [](const v1::Reply& reply) {
    stock::CounterResponse response;
    response.set_counter(static_cast<int64_t>(reply.counter()));
    return response.SerializeAsString();
  };
  return translation;
}

Translation CancelBarrier(const Caller& caller, const std::string& name, int64_t counter) {
  Translation translation = OfBarrier(caller, name, {});
  translation.steps[0].mutable_barrier()->set_counter(std::max<int64_t>(counter, 0));
  translation.steps[0].mutable_barrier()->set_cancel(true);
  return translation;
}

Translation AgreeOnAlive(const Caller& caller, const Tasks& members) {
  Translation translation = OfBarrier(caller, "", members);
  v1::Request::Barrier& barrier = *translation.steps[0].mutable_barrier();
  barrier.set_kind(v1::Request::Barrier::ALIVE);
  barrier.set_name(coordination::NameOfSet(barrier.members()));
  return translation;
}

Translation Watch(const Caller& caller, int64_t version) {
  v1::Request request = RequestOf(caller);
  request.mutable_watch();
  if (version >= 0) request.mutable_watch()->set_version(version);
  return {{std::move(request)}};
}

}  // namespace headrace::compat
