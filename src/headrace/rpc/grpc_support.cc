#include "headrace/rpc/grpc_support.h"

#include <grpc/grpc.h>
#include <grpc/support/log.h>

#include <cstdlib>

#include "absl/synchronization/mutex.h"

namespace headrace::rpc {
namespace {

grpc::Slice Share(Buffer buffer) {
  auto* held = new Buffer(std::move(buffer));
  return {held->data(), held->size(), [](void* data) { delete static_cast<Buffer*>(data); }, held};
}

}  // namespace

grpc::ByteBuffer ToMessage(Frame payload) {
  std::vector<grpc::Slice> slices;
  for (Buffer& part : payload) slices.push_back(Share(std::move(part)));
  return {slices.data(), slices.size()};
}

Frame ToPayload(grpc::ByteBuffer& message) {
  const auto slices = std::make_shared<std::vector<grpc::Slice>>();
  Frame payload;
  if (!message.Dump(slices.get()).ok()) return payload;
  for (const grpc::Slice& slice : *slices) {
    auto* bytes = reinterpret_cast<char*>(const_cast<uint8_t*>(slice.begin()));
    payload.emplace_back(slices, bytes, slice.size()).Freeze();
  }
  message.Clear();
  return payload;
}

std::map<std::string, int> ChannelSettings() {
  return {
      {GRPC_ARG_HTTP2_MAX_FRAME_SIZE, 4 << 20},
      {GRPC_ARG_HTTP2_STREAM_LOOKAHEAD_BYTES, 16 << 20},
      {GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0},
      {GRPC_ARG_HTTP2_MAX_PING_STRIKES, 0},
      // A cluster's proxy settings are for the internet.
      {GRPC_ARG_ENABLE_HTTP_PROXY, 0},
      // Retries and back-off are ours.
      {GRPC_ARG_ENABLE_RETRIES, 0},
      {GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1},
      {GRPC_ARG_SERVICE_CONFIG_DISABLE_RESOLUTION, 1},
  };
}

void DisableGrpcLog() {
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
  if (!std::getenv("GRPC_VERBOSITY")) gpr_set_log_function([](gpr_log_func_args*) {});
}

}  // namespace headrace::rpc
