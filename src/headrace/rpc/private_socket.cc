#include "headrace/rpc/private_socket.h"

#include <pthread.h>

#include <mutex>
#include <set>

namespace headrace::rpc {
namespace {

std::mutex sockets_mutex;

// Guarded by sockets_mutex.
std::set<FileDescriptor*>& Sockets() {
  static auto* const sockets = new std::set<FileDescriptor*>();
  return *sockets;
}

void CloseInChild() {
  for (FileDescriptor* socket : Sockets()) *socket = FileDescriptor();
  Sockets().clear();
  sockets_mutex.unlock();
}

[[maybe_unused]] const int kSocketForkHandlers =
    ::pthread_atfork([] { sockets_mutex.lock(); }, [] { sockets_mutex.unlock(); }, CloseInChild);

}  // namespace

FileDescriptor PrivateSocket::Exchange(FileDescriptor socket) {
  std::lock_guard lock(sockets_mutex);
  Sockets().erase(&socket_);
  if (socket.valid()) Sockets().insert(&socket_);
  std::swap(socket_, socket);
  return socket;
}

}  // namespace headrace::rpc
