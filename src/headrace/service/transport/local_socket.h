// Unix sockets in the abstract namespace, which leave no file behind.
#pragma once

#include <unistd.h>

#include <array>
#include <atomic>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <thread>
#include <utility>

#include "headrace/base/status.h"
#include "headrace/rpc/socket.h"

namespace headrace::service {

// Equal for processes that share the abstract namespace: those in one boot and network namespace.
std::string LocalHostId();

StatusOr<FileDescriptor> ListenLocal(const std::string& name);
// Fails at once if the listener is absent or has a full backlog.
StatusOr<FileDescriptor> ConnectLocal(const std::string& name);

// Accepts connections to a socket from ListenLocal on a thread of its own, until it is destroyed.
class LocalListener {
 public:
  LocalListener(std::string name, FileDescriptor socket,
                std::function<void(FileDescriptor)> accept);
  ~LocalListener();

  const std::string& name() const { return name_; }

 private:
  const std::string name_;
  const pid_t process_ = ::getpid();
  const rpc::PrivateSocket socket_;
  std::atomic<bool> stopping_ = false;
  std::unique_ptr<std::thread> thread_;
};

// One sendmsg of `bytes` and up to two descriptors. Returns what sendmsg does.
ssize_t SendOnce(int socket, std::string_view bytes, std::span<const int> files, bool wait);
// Sends all the buffers, and `file` if it is valid. With `wait` false, it fails rather than block.
bool SendAll(const FileDescriptor& socket, std::initializer_list<std::string_view> buffers,
             const FileDescriptor& file = FileDescriptor(), bool wait = true);
// Fills `data`. A descriptor that came with these bytes goes to `file`.
bool ReceiveAll(const FileDescriptor& socket, void* data, size_t size, FileDescriptor& file);

// Receives many small records with one system call. The sender must attach a descriptor to the
// first byte of a record. A call receives at most one, so it belongs to a record that is being
// read.
class SocketReader {
 public:
  // Borrows `socket`.
  explicit SocketReader(const FileDescriptor& socket) : socket_(socket) {}

  // Call it before each record. If all has been read, it waits for more. False at the end.
  bool Await();
  // Fills `data`, and receives nothing beyond that.
  bool Read(void* data, size_t size);
  // Invalid if none came with the latest bytes.
  FileDescriptor TakeFile() { return std::exchange(file_, FileDescriptor()); }

 private:
  const FileDescriptor& socket_;
  std::array<char, 8 << 10> buffer_{};
  std::string_view unread_;  // Of buffer_.
  FileDescriptor file_;
};

}  // namespace headrace::service
