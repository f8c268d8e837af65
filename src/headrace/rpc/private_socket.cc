#include "headrace/rpc/private_socket.h"

#include <pthread.h>

#include <mutex>
#include <set>

namespace headrace::rpc {
namespace {

struct Registry {
  std::mutex mutex;
  std::set<int> sockets;
};

Registry& TheRegistry() {
  static auto* const registry = [] {
    const auto close_in_child = [] {
      for (int socket : TheRegistry().sockets) ::close(socket);
      TheRegistry().sockets.clear();
      TheRegistry().mutex.unlock();
    };
    ::pthread_atfork([] { TheRegistry().mutex.lock(); }, [] { TheRegistry().mutex.unlock(); },
                     close_in_child);
    return new Registry();
  }();
  return *registry;
}

}  // namespace

FileDescriptor PrivateSocket::Exchange(FileDescriptor socket) {
  Registry& registry = TheRegistry();
  std::lock_guard lock(registry.mutex);
  registry.sockets.erase(socket_.get());
  if (socket.valid()) registry.sockets.insert(socket.get());
  std::swap(socket_, socket);
  return socket;
}

}  // namespace headrace::rpc
