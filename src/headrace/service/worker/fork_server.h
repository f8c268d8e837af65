// The worker's side of a process that forks job processes. headrace/_worker/fork_server.py is the
// other side.
#pragma once

#include <sys/types.h>

#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "headrace/base/clock.h"
#include "headrace/base/status.h"
#include "headrace/rpc/private_socket.h"

namespace headrace::service {

// The server ends, with all that it has forked, when this is destroyed or the process dies.
// Thread-safe.
class ForkServer {
 public:
  struct Command {
    std::vector<std::string> arguments;  // The server finds its socket as descriptor 3.
    std::vector<std::string> environment;
  };

  // One that is started when it is needed, and again if it has died.
  explicit ForkServer(Command command) : command_(std::move(command)) {}
  // One that the caller has started, with the other end of this SOCK_SEQPACKET socket.
  explicit ForkServer(FileDescriptor socket) : socket_(std::move(socket)) {}
  ~ForkServer();

  // Asks for a process that has `stream`. The server imports `modules` first, and keeps `receipt`
  // open until that process is gone. It ends the process soon after the other end of `stream`
  // has closed.
  Status Fork(const std::string& modules, const FileDescriptor& stream,
              const FileDescriptor& sentinel);
  // Lets a server that a signal has stopped go on, so that it can end its processes.
  void Wake();
  // It forks no more.
  void Close();

 private:
  Status StartLocked();
  void ReapLocked();

  const Command command_;
  const pid_t process_ = ::getpid();
  std::mutex mutex_;  // Guards all below.
  rpc::PrivateSocket socket_;
  pid_t child_ = 0;
};

// Starts the job processes of some workers. Thread-safe.
class Launcher {
 public:
  explicit Launcher(std::shared_ptr<ForkServer> server) : server_(std::move(server)) {}

  // Later processes come from this one.
  void Use(std::shared_ptr<ForkServer> server);
  // A socket to a new process.
  StatusOr<FileDescriptor> Launch(const std::string& modules);
  // Waits until all processes that it has launched are gone, but no longer than `longest`.
  void AwaitEnd(Duration longest);

 private:
  std::mutex mutex_;  // Guards all below.
  std::shared_ptr<ForkServer> server_;
  rpc::PrivateSocket sentinel_;
  rpc::PrivateSocket sentinel_peer_;  // The other end of the receipt.
};

}  // namespace headrace::service
