#include "headrace/rpc/tcp_stream.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/epoll.h>
#include <sys/socket.h>

#include <array>
#include <cstring>

#include "headrace/rpc/socket.h"
#include "headrace/rpc/tls.h"

namespace headrace::rpc {
namespace {

constexpr Duration kHandshakeTime = std::chrono::seconds(30);
constexpr Duration kCloseTime = std::chrono::seconds(2);
// A larger part is received straight into its place, unless it is encrypted.
constexpr size_t kCopiedBytesMax = 64 << 10;

using Scratch = std::array<char, 256 << 10>;

Status Failure(int number) { return Unavailable(std::strerror(number)); }

}  // namespace

TcpStream::TcpStream(LoopInfo loop, const std::string& host, const TcpLoop::Service& service,
                     EventsPtr events)
    : loop_(std::move(loop)),
      service_(service),
      events_(std::move(events)),
      assembler_(*service.allocator, service.frame_bytes_max),
      phase_(Phase::kConnecting),
      deadline_(TimePoint::max()) {
  if (service.credentials.tls) tls_.emplace(*service.credentials.tls, host);
}

TcpStream::TcpStream(LoopInfo loop, FileDescriptor socket, const Acceptor& acceptor)
    : loop_(std::move(loop)),
      service_(acceptor.service),
      acceptor_(&acceptor),
      assembler_(*acceptor.service.allocator, acceptor.service.frame_bytes_max),
      phase_(Phase::kDetecting),
      deadline_(Clock::now() + kHandshakeTime) {
  socket_.Exchange(std::move(socket));
}

Status TcpStream::Begin(SocketAddresses peers) {
  std::lock_guard lock(mutex_);
  if (closed_) return Failure(ECANCELED);
  peers_ = std::move(peers);
  if (!acceptor_) return ConnectLocked(EHOSTUNREACH);
  WatchLocked(EPOLL_CTL_ADD);
  return {};
}

Status TcpStream::ConnectLocked(int last_error) {
  for (; !peers_.empty(); last_error = errno) {
    sockaddr_storage peer{};
    const size_t size = peers_.front().copy(reinterpret_cast<char*>(&peer), sizeof peer);
    peers_.pop_front();
    if (socket_.valid()) ::epoll_ctl(loop_.poller, EPOLL_CTL_DEL, socket_.get(), nullptr);
    socket_.Exchange(
        FileDescriptor(::socket(peer.ss_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0)));
    if (socket_.valid() &&
        (::connect(socket_.get(), reinterpret_cast<sockaddr*>(&peer), size) == 0 ||
         errno == EINPROGRESS)) {
      awaits_room_ = true;
      WatchLocked(EPOLL_CTL_ADD);
      return {};
    }
  }
  return Failure(last_error);
}

Status TcpStream::OnConnectedLocked() {
  // A connection that was reset at once has no peer, and would be mistaken for a remote one.
  const std::string link = LocalLink();
  sockaddr_storage peer{};
  socklen_t size = sizeof peer;
  if (link.empty() && ::getpeername(socket_.get(), reinterpret_cast<sockaddr*>(&peer), &size) != 0)
    return Failure(ECONNRESET);
  HR_ASSIGN_OR_RETURN(Handshake handshake,
                      Handshake::OfCaller(service_.credentials, link, service_.method));
  handshake_ = std::make_unique<Handshake>(std::move(handshake));
  phase_ = Phase::kHandshake;
  if (tls_) HR_RETURN_IF_ERROR(tls_->Read({}).status());  // Starts the TLS handshake.
  SendHandshakeLocked();
  return {};
}

std::string TcpStream::LocalLink() const {
  const std::string endpoints = LoopbackEndpoints(socket_.get(), /*is_caller=*/!acceptor_);
  return endpoints.empty() ? "" : absl::StrCat(loop_.network_namespace, "/", endpoints);
}

std::string TcpStream::host() {
  std::lock_guard lock(mutex_);
  return HostOfSocket(socket_.get());
}

void TcpStream::WatchLocked(int operation) {
  const auto set = [&](int level, int name, int value) {
    ::setsockopt(socket_.get(), level, name, &value, sizeof value);
  };
  if (operation == EPOLL_CTL_ADD) set(IPPROTO_TCP, TCP_NODELAY, 1);
  if (operation == EPOLL_CTL_ADD && service_.probes_peer) {
    set(SOL_SOCKET, SO_KEEPALIVE, 1);
    set(IPPROTO_TCP, TCP_KEEPIDLE, 10);
    set(IPPROTO_TCP, TCP_KEEPINTVL, 5);
    set(IPPROTO_TCP, TCP_USER_TIMEOUT, 30'000);
  }
  epoll_event event{.events = awaits_room_ ? EPOLLIN | EPOLLOUT : EPOLLIN, .data = {.ptr = this}};
  ::epoll_ctl(loop_.poller, operation, socket_.get(), &event);
}

void TcpStream::Send(Frame frame) {
  std::lock_guard lock(mutex_);
  if (closed_) return;
  if (phase_ != Phase::kOpen) return held_.push_back(std::move(frame));
  QueueLocked(std::move(frame));
  if (QueuedBytesLocked() > service_.queue_bytes_max) ::shutdown(socket_.get(), SHUT_RDWR);
}

void TcpStream::Close(const Status& reason) {
  std::lock_guard lock(mutex_);
  if (closed_) return;
  if (phase_ == Phase::kOpen && QueuedBytesLocked() == 0) QueueLocked(CloseFrame(reason));
  ShutLocked();
}

// The socket stays open for reading until the peer has closed too. Otherwise the kernel might reset
// the connection, and the peer lose the reason.
void TcpStream::ShutLocked() {
  closed_ = true;
  held_.clear();
  outgoing_.clear();
  if (tls_) tls_->StopOutput();
  deadline_ = Clock::now() + kCloseTime;
  ::shutdown(socket_.get(), SHUT_WR);
}

void TcpStream::SendHandshakeLocked() {
  std::string output = handshake_->TakeOutput();
  if (closed_ || output.empty()) return;
  QueuePartLocked(Buffer::Adopt(std::move(output)));
  FlushLocked();
}

void TcpStream::QueueLocked(Frame frame) {
  frame.insert(frame.begin(), FramePrefix(frame));
  for (Buffer& part : frame) QueuePartLocked(std::move(part));
  if (!awaits_room_) FlushLocked();
}

void TcpStream::QueuePartLocked(Buffer part) {
  if (tls_) return tls_->Queue(std::move(part));
  outgoing_bytes_ += outgoing_.emplace_back(std::move(part)).size();
}

void TcpStream::EncryptLocked() {
  if (!tls_ || !outgoing_.empty()) return;
  if (Buffer encrypted = tls_->TakeOutput(); encrypted.size() > 0) {
    outgoing_bytes_ += outgoing_.emplace_back(std::move(encrypted)).size();
  }
}

// An error is left for the next read to find.
void TcpStream::FlushLocked() {
  EncryptLocked();
  while (!outgoing_.empty()) {
    std::array<iovec, 64> vectors;
    msghdr message{.msg_iov = vectors.data(),
                   .msg_iovlen = std::min(vectors.size(), outgoing_.size())};
    for (size_t i = 0; i < message.msg_iovlen; ++i)
      vectors[i] = {outgoing_[i].data(), outgoing_[i].size()};
    const ssize_t result = ::sendmsg(socket_.get(), &message, MSG_NOSIGNAL);
    if (result < 0) break;
    size_t sent = result;
    outgoing_bytes_ -= sent;
    for (; !outgoing_.empty() && outgoing_.front().size() <= sent; outgoing_.pop_front()) {
      sent -= outgoing_.front().size();
    }
    if (sent > 0)
      outgoing_.front() = outgoing_.front().Slice(sent, outgoing_.front().size() - sent);
  }
  EncryptLocked();  // The loop sends the rest.
  if (std::exchange(awaits_room_, !outgoing_.empty()) != !outgoing_.empty())
    WatchLocked(EPOLL_CTL_MOD);
}

Status TcpStream::OnReady(uint32_t events) {
  if (events != EPOLLIN) {
    std::lock_guard lock(mutex_);
    if (phase_ == Phase::kConnecting) {
      int error = 0;
      socklen_t size = sizeof error;
      ::getsockopt(socket_.get(), SOL_SOCKET, SO_ERROR, &error, &size);
      if (closed_) return Failure(ECANCELED);
      if (error != 0) return ConnectLocked(error);
      HR_RETURN_IF_ERROR(OnConnectedLocked());
    }
    FlushLocked();
  }
  return events == EPOLLOUT ? Status() : Receive();
}

StatusOr<std::string_view> TcpStream::Take(std::span<char> room, int flags) {
  const ssize_t size = ::recv(socket_.get(), room.data(), room.size(), flags);
  if (size > 0) return std::string_view(room.data(), size);
  if (size < 0 && (errno == EAGAIN || errno == EINTR)) return std::string_view();
  if (service_.may_be_foreign && handshake_ && !handshake_->is_recognised()) return NotHeadrace();
  return size < 0 ? Failure(errno) : Unavailable("the connection closed");
}

Status TcpStream::DetectProtocol() {
  Scratch scratch;
  const auto begin = [this] {
    handshake_ =
        std::make_unique<Handshake>(Handshake::OfServer(service_.credentials, LocalLink()));
    std::lock_guard lock(mutex_);
    phase_ = Phase::kHandshake;
    if (!tls_hello_.empty()) tls_.emplace(*service_.credentials.tls);
  };
  if (tls_hello_.empty()) {
    HR_ASSIGN_OR_RETURN(const std::string_view first, Take({scratch.data(), 1}, MSG_PEEK));
    if (first.empty()) return {};
    if (first[0] == kMagic[0]) {
      begin();
      return {};
    }
    if (first[0] != kTlsHandshake) return Divert();
  }
  if (!service_.credentials.tls) {
    const Status reason =
        TlsMismatch("the caller speaks it, and this server has no HEADRACE_TLS_CERT");
    {
      // A plaintext frame tells the caller that this server has no TLS.
      std::lock_guard lock(mutex_);
      QueueLocked(CloseFrame(reason));
    }
    return Refuse(reason);
  }
  HR_ASSIGN_OR_RETURN(const std::string_view bytes, Take(scratch, 0));
  tls_hello_ += bytes;
  if (!TlsSession::IsWholeHello(tls_hello_)) return {};
  if (!TlsSession::IsOurHello(tls_hello_)) return Divert();
  begin();
  return DecryptAndDeliver(std::exchange(tls_hello_, {}));
}

Status TcpStream::Divert() {
  ::epoll_ctl(loop_.poller, EPOLL_CTL_DEL, socket_.get(), nullptr);
  if (acceptor_->divert)
    acceptor_->divert({socket_.Exchange(FileDescriptor()), std::move(tls_hello_)});
  return NotHeadrace();
}

Status TcpStream::Refuse(const Status& reason) {
  if (!acceptor_) return reason;
  if (reason != NotHeadrace()) LogRefusal(socket_.get(), Message(reason));
  std::lock_guard lock(mutex_);
  phase_ = Phase::kRefused;
  ShutLocked();
  return {};
}

Status TcpStream::Receive() {
  if (phase_ == Phase::kDetecting) HR_RETURN_IF_ERROR(DetectProtocol());
  if (phase_ == Phase::kDetecting) return {};
  Scratch scratch;
  std::span<char> room = scratch;
  if (!tls_) {
    room = assembler_.Room().size() > kCopiedBytesMax ? assembler_.Room()
                                                      : room.first(kCopiedBytesMax);
  }
  HR_ASSIGN_OR_RETURN(const std::string_view bytes, Take(room, 0));
  if (bytes.empty() || phase_ == Phase::kRefused) return {};
  return tls_ ? DecryptAndDeliver(bytes) : Deliver(bytes);
}

Status TcpStream::DecryptAndDeliver(std::string_view bytes) {
  std::array<char, 16 << 10> record;
  std::unique_lock lock(mutex_);
  tls_->Feed(bytes);
  while (phase_ != Phase::kRefused) {
    const std::span<char> room =
        assembler_.Room().size() > record.size() ? assembler_.Room() : record;
    const StatusOr<size_t> size = tls_->Read(room);
    if (handshake_ && !handshake_->has_tls() && tls_->established()) {
      HR_RETURN_IF_ERROR(handshake_->OnTls(tls_->binding()));
      SendHandshakeLocked();
    }
    if (size.value_or(0) == 0 && !awaits_room_) FlushLocked();
    const bool is_established = tls_->established();
    lock.unlock();
    if (!size.ok()) return is_established ? size.status() : Refuse(size.status());
    if (*size == 0) break;
    HR_RETURN_IF_ERROR(Deliver({room.data(), *size}));
    lock.lock();
  }
  return {};
}

Status TcpStream::Deliver(std::string_view bytes) {
  if (phase_ == Phase::kHandshake) {
    HR_RETURN_IF_ERROR(ContinueHandshake(bytes));
    if (handshake_ && handshake_->awaits_tls()) return DecryptAndDeliver(bytes);
  }
  if (phase_ != Phase::kOpen || !events_) return {};
  std::vector<Frame> frames;
  Status status = assembler_.Feed(bytes, frames);
  for (Frame& frame : frames) {
    HR_RETURN_IF_ERROR(ReasonOfCloseFrame(frame));
    events_->OnFrame(std::move(frame));
  }
  if (!status.ok()) Close(status);
  return status;
}

Status TcpStream::ContinueHandshake(std::string_view& bytes) {
  const Status status = handshake_->Feed(bytes);
  if (handshake_->done() && !acceptor_) events_->OnOpen();
  std::unique_lock lock(mutex_);
  if (closed_) return Failure(ECANCELED);
  SendHandshakeLocked();
  if (!status.ok()) {
    lock.unlock();
    return Refuse(status);
  }
  if (handshake_->awaits_tls()) tls_.emplace(service_.credentials.token, /*is_caller=*/!acceptor_);
  if (!handshake_->done()) return {};
  const std::unique_ptr<Handshake> over = std::move(handshake_);
  phase_ = Phase::kOpen;
  deadline_ = TimePoint::max();
  for (Frame& frame : std::exchange(held_, {})) QueueLocked(std::move(frame));
  lock.unlock();
  if (acceptor_) AcceptStream(over->method());
  return {};
}

void TcpStream::AcceptStream(const std::string& method) {
  Accept accept = method == service_.method ? acceptor_->accept : nullptr;
  if (const auto other = service_.other_methods.find(method);
      other != service_.other_methods.end()) {
    accept = other->second;
  }
  if (!accept) return Close(AnotherKind());
  events_ = accept(shared_from_this());
}

Status TcpStream::Check(TimePoint now) {
  std::lock_guard lock(mutex_);
  return now < deadline_ ? Status() : Failure(ETIMEDOUT);
}

void TcpStream::End(const Status& reason) {
  {
    std::lock_guard lock(mutex_);
    closed_ = true;
    held_.clear();
    outgoing_.clear();
    tls_.reset();
    ::epoll_ctl(loop_.poller, EPOLL_CTL_DEL, socket_.get(), nullptr);
    socket_.Exchange(FileDescriptor());
  }
  const EventsPtr events = std::move(events_);
  if (!events || reason.ok()) return;
  const bool is_temporary = service_.retries_foreign && reason == NotHeadrace();
  events->OnClosed(is_temporary ? Unavailable(reason.message()) : reason);
}

}  // namespace headrace::rpc
