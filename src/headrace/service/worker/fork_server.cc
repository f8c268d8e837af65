#include "headrace/service/worker/fork_server.h"

#include <poll.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <array>
#include <cerrno>
#include <csignal>

#include "headrace/base/thread_pool.h"
#include "headrace/service/transport/local_socket.h"

namespace headrace::service {
namespace {

constexpr int kServerSocket = 3;
// The server's limit. Modules beyond it are imported by the job's process instead.
constexpr size_t kRequestBytesMax = 32 << 10;

struct Pair {
  FileDescriptor ours;
  FileDescriptor theirs;
};

StatusOr<Pair> SocketPair(int type) {
  std::array<int, 2> ends{};
  if (::socketpair(AF_UNIX, type | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    return SystemError(errno, "making a socket for a job's process");
  }
  return Pair{FileDescriptor(ends[0]), FileDescriptor(ends[1])};
}

}  // namespace

std::vector<char*> ExecPointers(const std::vector<std::string>& texts) {
  std::vector<char*> pointers(texts.size() + 1);
  for (size_t i = 0; i < texts.size(); ++i) pointers[i] = const_cast<char*>(texts[i].c_str());
  return pointers;
}

ForkServer::~ForkServer() {
  if (::getpid() == process_) Close();
}

void ForkServer::Wake() {
  std::lock_guard lock(mutex_);
  if (child_ != 0) ::kill(-child_, SIGCONT);
}

void ForkServer::Close() {
  std::lock_guard lock(mutex_);
  socket_.Exchange(FileDescriptor());
  ReapLocked();
}

// The server may take a moment to exit, so a thread waits for it.
void ForkServer::ReapLocked() {
  const pid_t child = std::exchange(child_, 0);
  if (child == 0 || ::waitpid(child, nullptr, WNOHANG) != 0) return;
  NamedThread("headrace-reap", [child] { ::waitpid(child, nullptr, 0); }).detach();
}

Status ForkServer::Fork(const std::string& modules, const FileDescriptor& stream,
                        const FileDescriptor& sentinel) {
  std::lock_guard lock(mutex_);
  // The newline keeps the message from being empty, which would look like the socket's end.
  const std::string request = (modules + "\n").substr(0, kRequestBytesMax);
  const std::array files = {stream.get(), sentinel.get()};
  const auto send = [&] { return SendOnce(socket_.get(), request, files, /*wait=*/false) > 0; };
  if (send()) return {};
  if (errno == EAGAIN) return Unavailable("the fork server is busy");
  if (!command_.arguments.empty()) {
    HR_RETURN_IF_ERROR(StartLocked());
    if (send()) return {};
  }
  return Error(StatusCode::kFailedPrecondition, "the process that starts the workers has died");
}

Status ForkServer::StartLocked() {
  ReapLocked();
  HR_ASSIGN_OR_RETURN(Pair pair, SocketPair(SOCK_SEQPACKET));
  posix_spawn_file_actions_t actions;
  ::posix_spawn_file_actions_init(&actions);
  ::posix_spawn_file_actions_adddup2(&actions, pair.theirs.get(), kServerSocket);
  posix_spawnattr_t attributes;
  ::posix_spawnattr_init(&attributes);
  // Ctrl-C is for the trainer or the worker, which decides what stops.
  ::posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
  const std::vector<char*> arguments = ExecPointers(command_.arguments);
  const int error = ::posix_spawn(&child_, arguments[0], &actions, &attributes, arguments.data(),
                                  ExecPointers(command_.environment).data());
  ::posix_spawn_file_actions_destroy(&actions);
  ::posix_spawnattr_destroy(&attributes);
  if (error != 0) return SystemError(error, "cannot start " + command_.arguments[0]);
  socket_.Exchange(std::move(pair.ours));
  return {};
}

void Launcher::Use(std::shared_ptr<ForkServer> server) {
  std::lock_guard lock(mutex_);
  server_.swap(server);
}

StatusOr<FileDescriptor> Launcher::Launch(const std::string& modules) {
  std::lock_guard lock(mutex_);
  if (!server_) return Unavailable("there is no fork server");
  if (!sentinel_.valid()) {
    HR_ASSIGN_OR_RETURN(Pair pair, SocketPair(SOCK_STREAM));
    sentinel_.Exchange(std::move(pair.theirs));
    sentinel_peer_.Exchange(std::move(pair.ours));
  }
  HR_ASSIGN_OR_RETURN(Pair pair, SocketPair(SOCK_STREAM));
  HR_RETURN_IF_ERROR(server_->Fork(modules, pair.theirs, sentinel_.file()));
  return std::move(pair.ours);
}

void Launcher::AwaitEnd(Duration longest) {
  std::lock_guard lock(mutex_);
  if (!sentinel_.Exchange(FileDescriptor()).valid()) return;
  server_->Wake();
  pollfd end{.fd = sentinel_peer_.get(), .events = POLLIN};
  ::poll(&end, 1, static_cast<int>(longest / std::chrono::milliseconds(1)));
}

}  // namespace headrace::service
