#include "headrace/rpc/lookup.h"

#include <netdb.h>
#include <sys/socket.h>

#include "headrace/base/thread_pool.h"

namespace headrace::rpc {

StatusOr<SocketAddresses> Resolve(const Address& address) {
  std::string host = address.host;
  if (host.starts_with('[')) host = host.substr(1, host.size() - 2);
  const addrinfo hints{.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* list = nullptr;
  const int error = ::getaddrinfo(host.c_str(), absl::StrCat(address.port).c_str(), &hints, &list);
  if (error != 0) return Unavailable("cannot look up ", host, ": ", ::gai_strerror(error));
  // IPv4 comes first, so that "localhost" means the same to a listener as to most callers. Within a
  // family the system's order of preference stays.
  SocketAddresses found;
  ptrdiff_t ipv4_count = 0;
  for (const addrinfo* each = list; each; each = each->ai_next) {
    found.emplace(each->ai_family == AF_INET ? found.begin() + ipv4_count++ : found.end(),
                  reinterpret_cast<const char*>(each->ai_addr), each->ai_addrlen);
  }
  ::freeaddrinfo(list);
  return found;
}

bool IsNumeric(const Address& address) {
  return address.host.starts_with('[') ||
         address.host.find_first_not_of("0123456789.") == std::string::npos;
}

Lookup::Lookup(Address address, std::function<void()> on_done) {
  state_->on_done = std::move(on_done);
  NamedThread("headrace-lookup", [state = state_, address = std::move(address)] {
    StatusOr<SocketAddresses> result = Resolve(address);
    std::lock_guard lock(state->mutex);
    state->result = std::move(result);
    if (state->on_done) state->on_done();
  }).detach();
}

Lookup::~Lookup() {
  std::lock_guard lock(state_->mutex);
  state_->on_done = nullptr;
}

StatusOr<SocketAddresses> Lookup::result() const {
  std::lock_guard lock(state_->mutex);
  return state_->result;
}

}  // namespace headrace::rpc
