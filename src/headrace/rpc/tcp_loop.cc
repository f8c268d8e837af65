#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include <array>
#include <map>
#include <span>

#include "headrace/base/log.h"
#include "headrace/base/thread_pool.h"
#include "headrace/rpc/socket.h"
#include "headrace/rpc/tcp_stream.h"

namespace headrace::rpc {
namespace {

constexpr std::chrono::milliseconds kSweepInterval(1000);

class Loop final : public TcpLoop {
 public:
  Status Start() {
    if (!poller_.valid() || !wake_.valid()) return SystemError(errno, "cannot watch sockets");
    Watch(wake_, EPOLL_CTL_ADD, EPOLLIN);
    thread_ = NamedThread("headrace-tcp", [this] { Run(); });
    return {};
  }

  ~Loop() override {
    stopping_ = true;
    ::eventfd_write(wake_.get(), 1);
    if (thread_.joinable()) thread_.join();
    for (const auto& [key, stream] : streams_) stream->End({});
  }

  StreamPtr Dial(const Address& address, const Service& service, EventsPtr events) override {
    auto stream = std::make_shared<TcpStream>(loop_, address.host, service, std::move(events));
    std::lock_guard lock(mutex_);
    streams_[stream.get()] = stream;
    if (IsNumeric(address)) {
      BeginLocked(*stream, Resolve(address));
    } else {
      lookups_.try_emplace(stream.get(), address, [this] { ::eventfd_write(wake_.get(), 1); });
    }
    return stream;
  }

  StatusOr<Address> Listen(Address address, Service service, Accept accept,
                           Divert divert) override {
    if (service.credentials.tls) HR_RETURN_IF_ERROR(service.credentials.tls->CheckCanServe());
    HR_ASSIGN_OR_RETURN(Listener listener, Listener::Open(std::move(address)));
    if (!listener.is_loopback) HR_RETURN_IF_ERROR(service.credentials.token.CheckFitForNetwork());
    std::lock_guard lock(mutex_);
    acceptor_ = {std::move(service), std::move(accept), std::move(divert)};
    listener_.Exchange(std::move(listener.socket));
    Watch(listener_.file(), EPOLL_CTL_ADD, EPOLLIN);
    return listener.address;
  }

 private:
  void Watch(const FileDescriptor& file, int operation, uint32_t events) {
    epoll_event event{.events = events, .data = {.ptr = const_cast<FileDescriptor*>(&file)}};
    ::epoll_ctl(poller_.get(), operation, file.get(), &event);
  }

  void BeginLocked(TcpStream& stream, const StatusOr<SocketAddresses>& peers) {
    const Status status = peers.ok() ? stream.Begin(*peers) : peers.status();
    if (status.ok()) return;
    failed_dials_.emplace(&stream, status);
    ::eventfd_write(wake_.get(), 1);
  }

  void End(TcpStream* stream, const Status& reason) {
    std::unique_lock lock(mutex_);
    const auto node = streams_.extract(stream);
    lookups_.erase(stream);
    failed_dials_.erase(stream);
    lock.unlock();
    if (node) stream->End(reason);
  }

  void Run() {
    std::array<epoll_event, 256> events;
    for (TimePoint next_sweep; !stopping_;) {
      const int count =
          ::epoll_wait(poller_.get(), events.data(), events.size(), kSweepInterval.count());
      for (const epoll_event& event : std::span(events).first(std::max(count, 0))) {
        if (event.data.ptr == &listener_.file()) {
          AcceptCallers();
        } else if (event.data.ptr == &wake_) {
          OnWake();
        } else {
          auto* stream = static_cast<TcpStream*>(event.data.ptr);
          if (const Status status = stream->OnReady(event.events); !status.ok())
            End(stream, status);
        }
      }
      if (const TimePoint now = Clock::now(); now >= next_sweep) {
        next_sweep = now + kSweepInterval;
        Sweep(now);
      }
    }
  }

  void OnWake() {
    eventfd_t ignored = 0;
    ::eventfd_read(wake_.get(), &ignored);
    std::unique_lock lock(mutex_);
    std::erase_if(lookups_, [this](const auto& entry) {
      const StatusOr<SocketAddresses> peers = entry.second.result();
      if (absl::IsCancelled(peers.status())) return false;
      BeginLocked(*entry.first, peers);
      return true;
    });
    const auto failed = std::exchange(failed_dials_, {});
    lock.unlock();
    for (const auto& [stream, reason] : failed) End(stream, reason);
  }

  void AcceptCallers() {
    for (int i = 0; i < 64; ++i) {
      FileDescriptor socket(
          ::accept4(listener_.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
      if (socket.valid()) {
        const auto stream = std::make_shared<TcpStream>(loop_, std::move(socket), acceptor_);
        std::lock_guard lock(mutex_);
        streams_[stream.get()] = stream;
        BeginLocked(*stream, SocketAddresses());
      } else if (errno == EAGAIN) {
        return;
      } else if (errno == EMFILE || errno == ENFILE) {
        Log(LogLevel::kWarning,
            "callers must wait, as no more files may be open; raise ulimit -Hn");
        return Watch(listener_.file(), EPOLL_CTL_MOD, 0);  // Until the next sweep.
      }
    }
  }

  void Sweep(TimePoint now) {
    std::vector<std::pair<TcpStream*, Status>> late;
    {
      std::lock_guard lock(mutex_);
      if (listener_.valid()) Watch(listener_.file(), EPOLL_CTL_MOD, EPOLLIN);
      for (const auto& [stream, owner] : streams_) {
        if (Status status = stream->Check(now); !status.ok()) late.emplace_back(stream, status);
      }
    }
    for (const auto& [stream, reason] : late) End(stream, reason);
  }

  FileDescriptor poller_{::epoll_create1(EPOLL_CLOEXEC)};
  FileDescriptor wake_{::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)};
  const TcpStream::LoopInfo loop_{poller_.get(), NetworkNamespaceId()};
  std::atomic<bool> stopping_ = false;
  std::mutex mutex_;  // Guards all below. The first two do not change after Listen.
  PrivateSocket listener_;
  TcpStream::Acceptor acceptor_;
  std::map<TcpStream*, std::shared_ptr<TcpStream>> streams_;
  std::map<TcpStream*, Lookup> lookups_;
  std::map<TcpStream*, Status> failed_dials_;
  std::thread thread_;
};

}  // namespace

StatusOr<std::unique_ptr<TcpLoop>> TcpLoop::Make() {
  auto loop = std::make_unique<Loop>();
  HR_RETURN_IF_ERROR(loop->Start());
  return loop;
}

}  // namespace headrace::rpc
