// What our gRPC server and client share. Internal: gRPC's headers are slow to compile.
#pragma once

#include <grpcpp/support/byte_buffer.h>
#include <grpcpp/support/status.h>

#include <map>
#include <string>

#include "headrace/rpc/stream.h"

namespace headrace::rpc {

// Shares the payload's memory.
grpc::ByteBuffer ToMessage(Frame payload);
// Leaves the message empty.
Frame ToPayload(grpc::ByteBuffer& message);

// The channel arguments of both ends.
std::map<std::string, int> ChannelSettings();

// Keeps gRPC's own log, which repeats what statuses say, off standard error. Also turns off the
// deadlock detection that Debian's Abseil does at every lock.
void DisableGrpcLog();

}  // namespace headrace::rpc
