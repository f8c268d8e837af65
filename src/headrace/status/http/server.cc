#include "headrace/status/http/server.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <list>
#include <vector>

#include "headrace/base/file_descriptor.h"
#include "headrace/base/thread_pool.h"
#include "headrace/rpc/socket.h"
#include "headrace/rpc/tls.h"
#include "headrace/status/http/routes.h"

namespace headrace::status {
namespace {

// Beyond these two the oldest connections are closed, so a probe gets in however many callers
// are idle.
constexpr size_t kConnectionsMax = 128;
constexpr size_t kHeldBytesMax = size_t{64} << 20;
constexpr int kAcceptsPerRound = 16;
constexpr Duration kConnectionTimeMax = std::chrono::seconds(10);
constexpr Duration kSleepMax = std::chrono::milliseconds(100);
constexpr int kSweepMs = 1000;
// A whole TLS record, so that OpenSSL buffers nothing that poll cannot see.
constexpr int kPieceBytes = 16 << 10;
constexpr size_t kMoveBytesMax = 1 << 20;

using Context = std::shared_ptr<SSL_CTX>;

// Null for none. Mutual TLS lets callers without a certificate in, since a kubelet has none.
StatusOr<Context> MakeContext(const rpc::TlsPtr& tls) {
  if (!tls) return Context();
  Context context(SSL_CTX_new(TLS_server_method()), SSL_CTX_free);
  if (!context) return Error(StatusCode::kResourceExhausted, "cannot set up TLS");
  using enum rpc::Tls::Callers;
  HR_RETURN_IF_ERROR(tls->Configure(*context, tls->mutual() ? kMayShowCertificate : kAnonymous));
  SSL_CTX_set_read_ahead(context.get(), 0);  // What is read ahead is hidden from poll.
  return context;
}

// One request and its answer, on a socket that never blocks. Not thread-safe.
class Connection {
 public:
  using Session = std::unique_ptr<SSL, decltype(&SSL_free)>;

  // Without a `session`, it does not use TLS.
  Connection(FileDescriptor socket, Session session)
      : socket_(std::move(socket)), session_(std::move(session)) {}

  // Goes on as far as it can without waiting. False once it should be closed.
  bool Advance(Routes& routes);

  pollfd awaited() const { return {.fd = socket_.get(), .events = events_}; }
  TimePoint opened() const { return opened_; }
  size_t held_bytes() const { return answer_.size(); }

 private:
  enum class Phase { kReading, kWriting, kClosing };

  bool Read(Routes& routes);
  bool Write();
  bool Discard();
  bool LacksCertificate() const;
  // After a read or write that moved no bytes: whether to try again once poll reports `events_`.
  bool ShouldRetry(ssize_t result, int16_t events);

  const FileDescriptor socket_;
  const Session session_;
  const TimePoint opened_ = Clock::now();
  Phase phase_ = Phase::kReading;
  int16_t events_ = POLLIN;
  std::string received_;
  std::string answer_;
  size_t sent_ = 0;
};

bool Connection::Advance(Routes& routes) {
  ERR_clear_error();
  if (phase_ == Phase::kClosing) return Discard();
  return phase_ == Phase::kReading ? Read(routes) : Write();
}

bool Connection::Read(Routes& routes) {
  std::array<char, kPieceBytes> piece;
  const ssize_t size = session_ ? SSL_read(session_.get(), piece.data(), kPieceBytes)
                                : ::recv(socket_.get(), piece.data(), piece.size(), 0);
  if (size <= 0) return ShouldRetry(size, POLLIN);
  events_ = POLLIN;
  received_.append(piece.data(), size);
  if (!IsAnswerable(received_)) return true;
  answer_ = Respond(received_, [&](const HttpRequest& request) {
    return routes.Answer(request, LacksCertificate());
  });
  phase_ = Phase::kWriting;
  return Write();
}

bool Connection::Write() {
  while (sent_ < answer_.size()) {
    const char* const rest = answer_.data() + sent_;
    const size_t most = std::min(answer_.size() - sent_, kMoveBytesMax);
    const ssize_t size = session_ ? SSL_write(session_.get(), rest, static_cast<int>(most))
                                  : ::send(socket_.get(), rest, most, 0);
    if (size <= 0) return ShouldRetry(size, POLLOUT);
    sent_ += size;
  }
  if (session_) SSL_shutdown(session_.get());
  ::shutdown(socket_.get(), SHUT_WR);
  std::string().swap(answer_);
  phase_ = Phase::kClosing;
  events_ = POLLIN;
  return true;
}

// The caller closes first. Closing with its bytes unread would reset the connection, and with it
// the answer.
bool Connection::Discard() {
  const ssize_t size = ::recv(socket_.get(), nullptr, kMoveBytesMax, MSG_TRUNC);
  return size > 0 || (size < 0 && errno == EAGAIN);
}

// An invalid certificate has already failed the handshake.
bool Connection::LacksCertificate() const {
  return session_ && SSL_get_verify_mode(session_.get()) != SSL_VERIFY_NONE &&
         SSL_get0_peer_certificate(session_.get()) == nullptr;
}

bool Connection::ShouldRetry(ssize_t result, int16_t events) {
  events_ = events;
  if (!session_) return result < 0 && errno == EAGAIN;
  const int error = SSL_get_error(session_.get(), static_cast<int>(result));
  events_ = error == SSL_ERROR_WANT_WRITE ? POLLOUT : POLLIN;
  return error == SSL_ERROR_WANT_READ || error == SSL_ERROR_WANT_WRITE;
}

class PollingServer final : public HttpServer {
 public:
  PollingServer(rpc::Listener listener, Context context, Routes routes)
      : listener_(std::move(listener)), context_(std::move(context)), routes_(std::move(routes)) {}

  Status Begin() {
    if (!stop_.valid()) return SystemError(errno, "cannot watch sockets");
    thread_ = NamedThread("headrace-http", [this] { Run(); });
    return {};
  }

  ~PollingServer() override {
    ::eventfd_write(stop_.get(), 1);
    if (thread_.joinable()) thread_.join();
  }

  Address address() const override { return listener_.address; }

 private:
  void Run() {
    sigset_t pipe;  // OpenSSL's writes would raise it.
    ::sigemptyset(&pipe);
    ::sigaddset(&pipe, SIGPIPE);
    ::pthread_sigmask(SIG_BLOCK, &pipe, nullptr);
    for (;;) {
      std::vector<pollfd> watched;
      watched.reserve(connections_.size() + 2);
      for (const Connection& connection : connections_) watched.push_back(connection.awaited());
      watched.push_back({.fd = stop_.get(), .events = POLLIN});
      watched.push_back({.fd = listener_.socket.get(), .events = POLLIN});
      ::poll(watched.data(), watched.size(), connections_.empty() ? -1 : kSweepMs);
      if (watched[connections_.size()].revents != 0) return;

      const TimePoint start = Clock::now();
      Serve(watched, start);
      const bool can_accept = watched.back().revents == 0 || AcceptCallers();
      // Sleeping for as long as it worked limits this thread to about half a core.
      std::this_thread::sleep_for(can_accept ? std::min(Clock::now() - start, kSleepMax)
                                             : kSleepMax);
    }
  }

  // `watched` starts with an entry for each connection.
  void Serve(const std::vector<pollfd>& watched, TimePoint now) {
    size_t held_bytes = 0;
    auto each = connections_.begin();
    for (size_t i = 0; each != connections_.end(); ++i) {
      const bool stays = now - each->opened() < kConnectionTimeMax &&
                         (watched[i].revents == 0 || each->Advance(routes_));
      if (stays) held_bytes += each->held_bytes();
      each = stays ? std::next(each) : connections_.erase(each);
    }
    for (; held_bytes > kHeldBytesMax && connections_.size() > 1; connections_.pop_front())
      held_bytes -= connections_.front().held_bytes();
  }

  // False if it failed, as when the process may open no more files.
  bool AcceptCallers() {
    for (int i = 0; i < kAcceptsPerRound; ++i) {
      FileDescriptor socket(
          ::accept4(listener_.socket.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
      if (!socket.valid()) return errno == EAGAIN || errno == ECONNABORTED;
      Connection::Session session(context_ ? SSL_new(context_.get()) : nullptr, SSL_free);
      if (context_) {
        if (!session || SSL_set_fd(session.get(), socket.get()) != 1) return false;
        SSL_set_accept_state(session.get());
      }
      if (connections_.size() == kConnectionsMax) connections_.pop_front();
      connections_.emplace_back(std::move(socket), std::move(session));
    }
    return true;
  }

  const rpc::Listener listener_;
  const Context context_;
  const FileDescriptor stop_{::eventfd(0, EFD_CLOEXEC)};
  Routes routes_;                      // Only thread_ uses this and connections_.
  std::list<Connection> connections_;  // From the oldest on.
  std::thread thread_;
};

}  // namespace

StatusOr<std::unique_ptr<HttpServer>> HttpServer::Start(const Address& address,
                                                        const rpc::Credentials& credentials,
                                                        Reporter report) {
  HR_ASSIGN_OR_RETURN(Context context, MakeContext(credentials.tls));
  HR_ASSIGN_OR_RETURN(rpc::Listener listener, rpc::Listener::Open(address));
  // Under TLS, the browser's check of the certificate stops other sites' names.
  const bool guards_name = listener.is_loopback && !context;
  Routes routes(std::move(report), guards_name ? std::optional(address.host) : std::nullopt);
  auto loop =
      std::make_unique<PollingServer>(std::move(listener), std::move(context), std::move(routes));
  HR_RETURN_IF_ERROR(loop->Begin());
  return loop;
}

}  // namespace headrace::status
