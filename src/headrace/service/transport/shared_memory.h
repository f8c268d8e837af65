// Streams between processes of one host. Large parts travel in shared memory, and the rest over a
// local socket. If shared memory fails, the stream closes with an error that is not a preemption.
#pragma once

#include "headrace/rpc/credentials.h"
#include "headrace/rpc/stream.h"
#include "headrace/service/transport/local_socket.h"

namespace headrace::service {

rpc::StreamPtr DialSharedMemory(const std::string& name, const rpc::Token& token,
                                rpc::EventsPtr events);

// A stream over one end of a socket pair, which needs no handshake. If shared memory fails, large
// parts go over the socket too.
rpc::StreamPtr AdoptLocalStream(FileDescriptor socket, rpc::EventsPtr events);

// A stream carries no frame, either way, until both ends have proved the token. With no `name`, it
// picks one.
StatusOr<std::unique_ptr<LocalListener>> ListenSharedMemory(const rpc::Token& token,
                                                            const rpc::Accept& accept,
                                                            std::string name = "");

}  // namespace headrace::service
