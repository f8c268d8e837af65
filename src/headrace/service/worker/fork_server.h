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
#include "headrace/rpc/socket.h"

namespace headrace::service {

// Arguments or variables as exec wants them: pointers into `texts`, and then a null.
std::vector<char*> ExecPointers(const std::vector<std::string>& texts);

// A connection to a fork server. The server exits, with all that it has forked, when this is
// destroyed or this process dies. Thread-safe.
class ForkServer {
 public:
  struct Command {
    std::vector<std::string> arguments;  // The server finds its socket as descriptor 3.
    std::vector<std::string> environment;
  };

  // Starts the server when it is first needed, and again if it has died.
  explicit ForkServer(Command command) : command_(std::move(command)) {}
  // For a server that the caller has started, and that has the peer of this SOCK_SEQPACKET socket.
  explicit ForkServer(FileDescriptor socket) : socket_(std::move(socket)) {}
  ~ForkServer();

  // Asks for a process that owns `stream`. The server imports `modules` first, and holds `sentinel`
  // open until that process has exited. It ends the process soon after the peer of `stream` closes.
  Status Fork(const std::string& modules, const FileDescriptor& stream,
              const FileDescriptor& sentinel);
  // Sends SIGCONT, so that a stopped server can end its processes.
  void Wake();
  // Tells the server to exit. No further process is forked.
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

  // Later processes are forked by `server`.
  void Use(std::shared_ptr<ForkServer> server);
  // Starts a process, and returns a socket to it.
  StatusOr<FileDescriptor> Launch(const std::string& modules);
  // Waits until all processes that it has launched are gone, but no longer than `longest`.
  void AwaitEnd(Duration longest);

 private:
  std::mutex mutex_;  // Guards all below.
  std::shared_ptr<ForkServer> server_;
  rpc::PrivateSocket sentinel_;
  rpc::PrivateSocket sentinel_peer_;  // It reads EOF once every launched process has exited.
};

}  // namespace headrace::service
