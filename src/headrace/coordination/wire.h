// What agents and the coordinator share: limits, and conversions of their messages.
#pragma once

#include <string>

#include "headrace/base/clock.h"
#include "headrace/cluster/names.h"
#include "headrace/proto/coordination.pb.h"
#include "headrace/rpc/stream.h"

namespace headrace::coordination {

inline constexpr char kMethod[] = "/headrace.v1.Coordinator/Connect";

inline constexpr size_t kKeyBytesMax = 16 << 10;  // Also of barriers' and spaces' names.
inline constexpr size_t kValueBytesMax = 128 << 20;
inline constexpr size_t kDevicesBytesMax = 1 << 20;  // Of one task.
// A comparison has two values, and a barrier may list a million tasks.
inline constexpr size_t kRequestBytesMax = 2 * kValueBytesMax + (1 << 20);

inline constexpr Duration kTick = std::chrono::milliseconds(100);
inline constexpr Duration kDefaultHeartbeatTimeout = std::chrono::seconds(10);

// Refuses a request with a key, a value or a list of devices that is too large.
Status CheckSizes(const v1::Request& request);

inline TaskName NameOf(const v1::Task& task) { return {task.job(), task.index()}; }
v1::Task ToTask(const TaskName& name);

// The status keeps the failure's tasks, for FailureOf to find again.
Status ToStatus(const v1::Failure& failure);
v1::Failure FailureOf(const Status& status);
v1::Reply Failed(const v1::Failure& failure);
inline v1::Reply Failed(const Status& status) { return Failed(FailureOf(status)); }

// The name of the barrier at which its members agree on who is alive.
std::string NameOfSet(const google::protobuf::RepeatedPtrField<v1::Task>& members);

// A positive duration never becomes zero, and no count overflows a time.
uint64_t ToMilliseconds(Duration duration);
Duration FromMilliseconds(uint64_t count);

rpc::Frame ToFrame(const google::protobuf::MessageLite& message);
bool FromFrame(const rpc::Frame& frame, google::protobuf::MessageLite& message);

}  // namespace headrace::coordination
