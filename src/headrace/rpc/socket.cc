#include "headrace/rpc/socket.h"

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <pthread.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <array>
#include <cstring>
#include <fstream>
#include <mutex>
#include <set>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "headrace/base/clock.h"
#include "headrace/base/log.h"
#include "headrace/base/thread_pool.h"

namespace headrace::rpc {
namespace {

// A listener on [::] sees its IPv4 callers in this form.
sockaddr_in6 AsIpv6(const sockaddr_storage& endpoint) {
  if (endpoint.ss_family == AF_INET6) return reinterpret_cast<const sockaddr_in6&>(endpoint);
  const auto& ipv4 = reinterpret_cast<const sockaddr_in&>(endpoint);
  sockaddr_in6 mapped{.sin6_family = AF_INET6, .sin6_port = ipv4.sin_port};
  std::memset(&mapped.sin6_addr.s6_addr[10], 0xff, 2);
  std::memcpy(&mapped.sin6_addr.s6_addr[12], &ipv4.sin_addr, sizeof ipv4.sin_addr);
  return mapped;
}

std::string Describe(const sockaddr_storage& endpoint) {
  const sockaddr_in6 full = AsIpv6(endpoint);
  const auto* bytes = reinterpret_cast<const char*>(&full.sin6_addr);
  return absl::StrCat(absl::BytesToHexString({bytes, sizeof full.sin6_addr}), ":",
                      ntohs(full.sin6_port));
}

bool IsLoopbackAddress(const sockaddr_storage& endpoint) {
  const in6_addr address = AsIpv6(endpoint).sin6_addr;
  return IN6_IS_ADDR_LOOPBACK(&address) ||
         (IN6_IS_ADDR_V4MAPPED(&address) && address.s6_addr[12] == IN_LOOPBACKNET);
}

std::mutex private_sockets_mutex;

// Guarded by private_sockets_mutex.
std::set<FileDescriptor*>& Sockets() {
  static auto* const sockets = new std::set<FileDescriptor*>();
  return *sockets;
}

void CloseInChild() {
  for (FileDescriptor* socket : Sockets()) *socket = FileDescriptor();
  Sockets().clear();
  private_sockets_mutex.unlock();
}

[[maybe_unused]] const int kSocketForkHandlers = ::pthread_atfork(
    [] { private_sockets_mutex.lock(); }, [] { private_sockets_mutex.unlock(); }, CloseInChild);

}  // namespace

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

StatusOr<Listener> Listener::Open(Address address) {
  const std::string what = "cannot listen on " + address.ToString();
  const auto resolved = Resolve(address);
  if (!resolved.ok()) return WithContext(resolved.status(), what);
  sockaddr_storage endpoint{};
  socklen_t size = resolved->front().copy(reinterpret_cast<char*>(&endpoint), sizeof endpoint);
  auto* generic = reinterpret_cast<sockaddr*>(&endpoint);
  FileDescriptor socket(
      ::socket(endpoint.ss_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  const int on = 1;
  if (::setsockopt(socket.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) != 0 ||
      ::setsockopt(socket.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on) != 0 ||
      ::bind(socket.get(), generic, size) != 0 || ::listen(socket.get(), INT32_MAX) != 0 ||
      ::getsockname(socket.get(), generic, &size) != 0) {
    return SystemError(errno, what);
  }
  address.port =
      ntohs(reinterpret_cast<sockaddr_in*>(&endpoint)->sin_port);  // IPv6 has it there too.
  return Listener{std::move(socket), std::move(address), IsLoopbackAddress(endpoint)};
}

Address Advertised(Address advertise, const Address& listening) {
  if (advertise.port == 0) advertise.port = listening.port;
  if (advertise.host.empty()) advertise.host = listening.IsWildcard() ? HostName() : listening.host;
  return advertise;
}

std::string NetworkNamespaceId() {
  std::string boot;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> boot;
  struct stat network{};
  ::stat("/proc/self/ns/net", &network);
  return absl::StrCat(boot, "/", network.st_ino);
}

std::string LoopbackEndpoints(int socket, bool is_caller) {
  sockaddr_storage own{};
  sockaddr_storage peer{};
  socklen_t own_size = sizeof own;
  socklen_t peer_size = sizeof peer;
  if (::getsockname(socket, reinterpret_cast<sockaddr*>(&own), &own_size) != 0 ||
      ::getpeername(socket, reinterpret_cast<sockaddr*>(&peer), &peer_size) != 0 ||
      !IsLoopbackAddress(peer)) {
    return "";
  }
  return absl::StrCat(Describe(is_caller ? own : peer), ">", Describe(is_caller ? peer : own));
}

std::string HostOfSocket(int socket) {
  sockaddr_storage peer{};
  socklen_t size = sizeof peer;
  auto* generic = reinterpret_cast<sockaddr*>(&peer);
  std::array<char, NI_MAXHOST> host{};
  if (::getpeername(socket, generic, &size) != 0 ||
      ::getnameinfo(generic, size, host.data(), host.size(), nullptr, 0, NI_NUMERICHOST) != 0) {
    return "an unknown address";
  }
  return host.data();
}

void LogRefusal(int socket, const std::string& reason) {
  constexpr int kLinesMax = 10;
  static std::mutex mutex;
  static TimePoint minute_end;
  static int lines = 0;
  {
    std::lock_guard lock(mutex);
    if (const TimePoint now = Clock::now(); now >= minute_end) {
      minute_end = now + std::chrono::minutes(1);
      lines = 0;
    }
    if (lines == kLinesMax) return;
    ++lines;
  }
  Log(LogLevel::kWarning, "turned away a caller at " + HostOfSocket(socket) + ": " + reason);
}

FileDescriptor PrivateSocket::Exchange(FileDescriptor socket) {
  std::lock_guard lock(private_sockets_mutex);
  Sockets().erase(&socket_);
  if (socket.valid()) Sockets().insert(&socket_);
  std::swap(socket_, socket);
  return socket;
}

}  // namespace headrace::rpc
