// The encodings and limits that the gateway and the workers share.
#pragma once

#include "headrace/proto/data_gateway.pb.h"
#include "headrace/rpc/unary.h"
#include "headrace/service/packet.h"

namespace headrace::compat::tf_data {

inline constexpr char kMethodPrefix[] = "/tensorflow.data.";
inline constexpr std::string_view kDispatcherPrefix = "/tensorflow.data.DispatcherService/";
inline constexpr std::string_view kGetElement = "/tensorflow.data.WorkerService/GetElement";

// For any request but a dataset's registration.
inline constexpr size_t kRequestBytesMax = 4 << 10;

// A client's next call of a task acknowledges the last response, but calls do not name their
// client. So each client of an iteration gets a number below this, and its own task ids: with 4
// tasks in a group whose id is 100, client 2 has tasks 108 to 111. Coordinated consumers name
// themselves, and share one task.
inline constexpr uint32_t kClientNumbers = 1 << 20;

// The most elements of a lane that are computed ahead.
inline constexpr size_t kAheadPerLaneMax = 64;
// The most elements of a lane that are served beyond what the gateway knows of. Coordinated reads
// reserve whole rounds, and at least two.
inline constexpr uint64_t kReservedMax = 8;
// The most cached elements that a trainer is given beyond what the gateway knows of.
inline constexpr uint64_t kUnreportedMax = 16;

// How many consecutive ids a task group takes, if each client has `tasks` tasks.
inline uint32_t CountTaskIds(uint32_t tasks, bool coordinated) {
  return coordinated ? tasks : tasks * kClientNumbers;
}

service::Packet ToPacket(const gateway::AdapterMessage& message,
                         std::vector<Element> elements = {});

template <typename Request>
StatusOr<Request> RequestOf(const rpc::UnaryCall& call, size_t bytes_max = kRequestBytesMax) {
  if (rpc::SizeOf(call.request()) > bytes_max) {
    return InvalidArgument("the request has more than ", bytes_max, " bytes");
  }
  Request request;
  if (request.ParseFromString(rpc::Joined(call.request()))) return request;
  return InvalidArgument("the request is malformed");
}

// A client retries for ever on some codes, and rewrites others. This gives one that users see.
Status NonRetryable(const Status& status);

// Responses to GetElement.
rpc::Payload EndResponse();
rpc::Payload SkipResponse();
// Flattens as TensorFlow does: tuples in order, dicts by sorted key. A list of strings is one
// tensor. Large tensors are shared, not copied.
StatusOr<rpc::Payload> ElementResponse(const Element& element);

}  // namespace headrace::compat::tf_data
