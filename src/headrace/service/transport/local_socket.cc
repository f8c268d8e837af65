#include "headrace/service/transport/local_socket.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>

#include "headrace/base/thread_pool.h"
#include "headrace/rpc/socket.h"

namespace headrace::service {
namespace {

// Makes a socket and binds or connects it.
StatusOr<FileDescriptor> OpenLocal(const std::string& name, int flags,
                                   int (*attach)(int, const sockaddr*, socklen_t)) {
  sockaddr_un address{.sun_family = AF_UNIX};
  const size_t length = name.copy(address.sun_path + 1, sizeof address.sun_path - 1);
  FileDescriptor socket(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | flags, 0));
  if (!socket.valid() || attach(socket.get(), reinterpret_cast<const sockaddr*>(&address),
                                offsetof(sockaddr_un, sun_path) + 1 + length) != 0) {
    return SystemError(errno, "opening the local socket");
  }
  return socket;
}

// A message of one buffer, with room for two descriptors.
struct SocketMessage {
  SocketMessage(const void* data, size_t size) : buffer{const_cast<void*>(data), size} {}

  iovec buffer;
  alignas(cmsghdr) char control[CMSG_SPACE(2 * sizeof(int))] = {};
  msghdr header{.msg_iov = &buffer,
                .msg_iovlen = 1,
                .msg_control = control,
                .msg_controllen = sizeof control};
};

// Returns the number of bytes, which is zero at the end or after an error.
size_t ReceiveSome(const FileDescriptor& socket, void* data, size_t size, FileDescriptor& file) {
  while (true) {
    SocketMessage message(data, size);
    message.header.msg_controllen = CMSG_LEN(sizeof(int));  // The kernel closes any further ones.
    const ssize_t count = ::recvmsg(socket.get(), &message.header, MSG_CMSG_CLOEXEC);
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) return 0;
    const cmsghdr* control = CMSG_FIRSTHDR(&message.header);
    if (control && control->cmsg_type == SCM_RIGHTS && control->cmsg_len == CMSG_LEN(sizeof(int))) {
      int fd = -1;
      std::memcpy(&fd, CMSG_DATA(control), sizeof fd);
      file = FileDescriptor(fd);
    }
    return count;
  }
}

}  // namespace

std::string LocalHostId() {
  if (const char* chosen = std::getenv("HEADRACE_HOST_ID"); chosen && *chosen) return chosen;
  return rpc::NetworkNamespaceId();
}

StatusOr<FileDescriptor> ListenLocal(const std::string& name) {
  HR_ASSIGN_OR_RETURN(FileDescriptor socket, OpenLocal(name, 0, ::bind));
  if (::listen(socket.get(), SOMAXCONN) != 0) return SystemError(errno, "listen");
  return socket;
}

StatusOr<FileDescriptor> ConnectLocal(const std::string& name) {
  HR_ASSIGN_OR_RETURN(FileDescriptor socket, OpenLocal(name, SOCK_NONBLOCK, ::connect));
  ::fcntl(socket.get(), F_SETFL, 0);
  return socket;
}

LocalListener::LocalListener(std::string name, FileDescriptor socket,
                             std::function<void(FileDescriptor)> accept)
    : name_(std::move(name)), socket_(std::move(socket)) {
  thread_ = std::make_unique<std::thread>(
      NamedThread("headrace-accept", [this, accept = std::move(accept)] {
        while (!stopping_) {
          FileDescriptor peer(::accept4(socket_.get(), nullptr, nullptr, SOCK_CLOEXEC));
          if (peer.valid()) {
            accept(std::move(peer));
          } else if (!stopping_) {  // Out of descriptors, most likely. Some may be freed soon.
            std::this_thread::sleep_for(std::chrono::milliseconds(10));
          }
        }
      }));
}

LocalListener::~LocalListener() {
  if (::getpid() != process_) {  // A forked child has no thread to join.
    [[maybe_unused]] const std::thread* absent = thread_.release();
    return;
  }
  stopping_ = true;
  ::shutdown(socket_.get(), SHUT_RDWR);
  thread_->join();
}

ssize_t SendOnce(int socket, std::string_view bytes, std::span<const int> files, bool wait) {
  SocketMessage message(bytes.data(), bytes.size());
  cmsghdr* control = CMSG_FIRSTHDR(&message.header);
  control->cmsg_level = SOL_SOCKET;
  control->cmsg_type = SCM_RIGHTS;
  control->cmsg_len = CMSG_LEN(files.size_bytes());
  if (!files.empty()) std::memcpy(CMSG_DATA(control), files.data(), files.size_bytes());
  message.header.msg_controllen = files.empty() ? 0 : CMSG_SPACE(files.size_bytes());
  return ::sendmsg(socket, &message.header, MSG_NOSIGNAL | (wait ? 0 : MSG_DONTWAIT));
}

bool SendAll(const FileDescriptor& socket, std::initializer_list<std::string_view> buffers,
             const FileDescriptor& file, bool wait) {
  int fd = file.get();
  for (std::string_view buffer : buffers) {
    while (!buffer.empty()) {
      const ssize_t sent = SendOnce(socket.get(), buffer, {&fd, fd >= 0 ? 1U : 0U}, wait);
      if (sent < 0 && errno == EINTR) continue;
      if (sent <= 0) return false;
      buffer.remove_prefix(sent);
      fd = -1;
    }
  }
  return true;
}

bool ReceiveAll(const FileDescriptor& socket, void* data, size_t size, FileDescriptor& file) {
  for (size_t done = 0; done < size;) {
    const size_t count = ReceiveSome(socket, static_cast<char*>(data) + done, size - done, file);
    if (count == 0) return false;
    done += count;
  }
  return true;
}

bool SocketReader::Await() {
  if (!unread_.empty()) return true;
  file_ = FileDescriptor();
  unread_ = {buffer_.data(), ReceiveSome(socket_, buffer_.data(), buffer_.size(), file_)};
  return !unread_.empty();
}

bool SocketReader::Read(void* data, size_t size) {
  const size_t done = unread_.copy(static_cast<char*>(data), size);
  unread_.remove_prefix(done);
  FileDescriptor unused;
  return ReceiveAll(socket_, static_cast<char*>(data) + done, size - done, unused);
}

}  // namespace headrace::service
