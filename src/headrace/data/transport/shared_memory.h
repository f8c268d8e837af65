// Streams between processes of one host. Large parts travel in shared memory, and the rest over a
// local socket. If shared memory fails, the stream closes with an error that is not a preemption.
#pragma once

#include <atomic>
#include <memory>
#include <string>
#include <thread>

#include "headrace/base/file_descriptor.h"
#include "headrace/rpc/stream.h"

namespace headrace::data {

rpc::StreamPtr DialSharedMemory(const std::string& name, const std::string& token,
                                rpc::EventsPtr events, uint32_t version = rpc::kProtocolVersion);

class SharedMemoryListener {
 public:
  // A stream delivers no frame unless rpc::Admit passes its caller.
  static StatusOr<std::unique_ptr<SharedMemoryListener>> Start(std::string token,
                                                               rpc::Accept accept);
  ~SharedMemoryListener();

  const std::string& name() const { return name_; }

 private:
  void Serve(const std::string& token, const rpc::Accept& accept);

  std::string name_;
  FileDescriptor socket_;
  std::atomic<bool> stopping_ = false;
  std::thread thread_;
};

}  // namespace headrace::data
