#include "headrace/service/transport/shared_memory.h"

#include <sys/socket.h>

#include <cerrno>
#include <condition_variable>
#include <deque>
#include <map>
#include <variant>

#include "headrace/base/host_limits.h"
#include "headrace/base/random.h"
#include "headrace/base/thread_pool.h"
#include "headrace/rpc/handshake.h"
#include "headrace/rpc/locate.h"
#include "headrace/rpc/socket.h"
#include "headrace/service/transport/borrowed_segment.h"
#include "headrace/service/transport/shared_arena.h"

namespace headrace::service {
namespace {

constexpr size_t kInlineBytesMax = BufferPool::kPooledBytesMin - 1;
constexpr timeval kHandshakeTimeout = {.tv_sec = 5};
// Each stream has two threads. Callers beyond this, or a quarter of `ulimit -n`, fall back to TCP.
constexpr size_t kStreamsMax = 512;

// What the socket carries after the handshake (rpc/handshake.h). Bytes follow only where a comment
// says so.
struct Record {
  enum class Kind : uint64_t {
    kInline,  // A part, whose bytes follow.
    kShared,  // A part in a segment, lent as `id`. A segment's first use carries its descriptor.
    kReturn,  // The loan `id` is returned.
    kKeep,    // Likewise, but a forked process may still read its segment.
    kRetire,  // The segment will not be used again.
    kClose,   // `id` is a status code. Its message follows.
  };

  std::string_view Bytes() const { return {reinterpret_cast<const char*>(this), sizeof *this}; }

  Kind kind = Kind::kInline;
  uint64_t id = 0;
  uint64_t size = 0;
  uint64_t segment = 0;
  uint64_t offset = 0;
  uint64_t ends_frame = 0;
};

// The writing thread's queue. Buffers that outlive the stream may still post to it.
class Outbox {
 public:
  using Item = std::variant<Record, rpc::Frame>;

  void Post(Item item) {
    // A forked child frees its copies of the parent's buffers, and may have inherited a held lock.
    if (::getpid() != process_) return;
    std::lock_guard lock(mutex_);
    if (closed_) return;
    items_.push_back(std::move(item));
    changed_.notify_one();
  }

  // Waits. Empty once closed.
  std::optional<Item> Take() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return closed_ || !items_.empty(); });
    if (closed_) return std::nullopt;
    Item item = std::move(items_.front());
    items_.pop_front();
    return item;
  }

  // True the first time.
  bool Close() {
    std::deque<Item> dropped;  // Freeing these may post, so it happens after the lock is released.
    std::lock_guard lock(mutex_);
    dropped.swap(items_);
    changed_.notify_one();
    return !std::exchange(closed_, true);
  }

 private:
  const pid_t process_ = ::getpid();
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Item> items_;  // Guarded by mutex_.
  bool closed_ = false;     // Guarded by mutex_.
};

class SharedMemoryStream final : public rpc::Stream {
 public:
  explicit SharedMemoryStream(FileDescriptor socket, size_t inline_bytes_max = kInlineBytesMax)
      : socket_(std::move(socket)), inline_bytes_max_(inline_bytes_max) {}

  ~SharedMemoryStream() override {
    Close(Error(StatusCode::kCancelled, "closed"));
    if (reader_.joinable()) reader_.join();
    if (writer_.joinable()) writer_.join();
  }

  // `name` is the listener's, or empty for a socket pair, which has no handshake.
  void Start(rpc::EventsPtr events, const rpc::Token& token, const std::string& name,
             bool is_caller) {
    reader_ =
        NamedThread("headrace-recv", [this, events = std::move(events), token, name, is_caller] {
          Status status = name.empty() ? Status() : Shake(token, name, is_caller);
          is_open_ = status.ok();
          if (is_open_) writer_ = NamedThread("headrace-send", [this] { WriteAll(); });
          while (status.ok()) status = ReadRecord(*events);
          Close(status);
          std::lock_guard lock(reason_mutex_);
          events->OnClosed(reason_);
        });
  }

  void Send(rpc::Frame frame) override { outbox_->Post(std::move(frame)); }

  void Close(const Status& reason) override {
    std::lock_guard lock(reason_mutex_);
    if (!outbox_->Close()) return;
    reason_ = reason;
    if (const std::unique_lock between_records(write_mutex_, std::try_to_lock);
        between_records && is_open_) {
      const std::string message = Message(reason).substr(0, kInlineBytesMax);
      const Record record{Record::Kind::kClose, static_cast<uint64_t>(reason.code()),
                          message.size()};
      SendAll(socket_.file(), {record.Bytes(), message}, FileDescriptor(), /*wait=*/false);
    }
    ::shutdown(socket_.get(), SHUT_RDWR);
  }

  std::shared_ptr<Allocator> allocator() override { return arena_; }

 private:
  static Status Lost() { return Unavailable("the connection closed"); }
  static Status Malformed() { return InvalidArgument("malformed record on the local socket"); }

  void WriteAll() {
    while (std::optional<Outbox::Item> item = outbox_->Take()) {
      const auto* record = std::get_if<Record>(&*item);
      const Status status = record ? Write(*record) : WriteFrame(std::get<rpc::Frame>(*item));
      if (status.ok()) continue;
      // If the peer has gone, the reading thread may yet find its reason.
      if (status != Lost()) Close(status);
      return;
    }
  }

  Status WriteFrame(const rpc::Frame& frame) {
    for (const Buffer& part : frame) {
      Record record{.kind = Record::Kind::kInline,
                    .size = part.size(),
                    .ends_frame = &part == &frame.back() ? 1U : 0U};
      std::optional<StatusOr<SharedArena::Loan>> lent;
      if (part.size() > kInlineBytesMax) lent = arena_->Lend(part);
      if (!lent || (!lent->ok() && part.size() <= inline_bytes_max_)) {
        HR_RETURN_IF_ERROR(Write(record, part.view()));
        continue;
      }
      HR_ASSIGN_OR_RETURN(const SharedArena::Loan loan, *std::move(lent));
      record.kind = Record::Kind::kShared;
      record.id = loan.id;
      record.segment = loan.segment;
      record.offset = loan.offset;
      HR_RETURN_IF_ERROR(Write(record, {}, loan.file));
    }
    return {};
  }

  Status Write(const Record& record, std::string_view bytes = {},
               const FileDescriptor& file = FileDescriptor()) {
    std::lock_guard lock(write_mutex_);
    if (SendAll(socket_.file(), {record.Bytes(), bytes}, file)) return {};
    return errno == EPIPE || errno == ECONNRESET ? Lost() : SystemError(errno, "local socket");
  }

  StatusOr<Buffer> ReadBytes(size_t size) {
    if (size > inline_bytes_max_) return Malformed();
    HR_ASSIGN_OR_RETURN(Buffer bytes, HeapAllocator().Allocate(size));
    FileDescriptor unused;
    if (!ReceiveAll(socket_.file(), bytes.data(), size, unused)) return Lost();
    return bytes;
  }

  // The proofs cover the socket's name, so they fail through a relay, which must use another name.
  Status Shake(const rpc::Credentials& credentials, const std::string& name, bool is_caller) {
    const std::string link = absl::StrCat(rpc::NetworkNamespaceId(), "/", name);
    HR_ASSIGN_OR_RETURN(rpc::Handshake handshake,
                        is_caller ? rpc::Handshake::OfCaller(credentials, link, "")
                                  : rpc::Handshake::OfServer(credentials, link));
    // The reader has a timeout of its own for a silent worker.
    if (!is_caller) SetReadTimeout(kHandshakeTimeout);
    for (Status status;;) {
      // If this fails, so does the next read, or it finds the peer's reason.
      SendAll(socket_.file(), {handshake.TakeOutput()});
      HR_RETURN_IF_ERROR(status);
      if (handshake.done()) break;
      if (handshake.awaits_tls()) {
        return Error(StatusCode::kUnauthenticated, "the local socket is relayed");
      }
      HR_ASSIGN_OR_RETURN(const Buffer bytes, ReadBytes(handshake.wanted_bytes()));
      std::string_view unread = bytes.view();
      status = handshake.Feed(unread);
    }
    SetReadTimeout({});
    return {};
  }

  void SetReadTimeout(const timeval& timeout) {
    ::setsockopt(socket_.get(), SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout);
  }

  Status ReadRecord(rpc::StreamEvents& events) {
    Record record;
    FileDescriptor file;
    if (!ReceiveAll(socket_.file(), &record, sizeof record, file)) return Lost();
    switch (record.kind) {
      case Record::Kind::kInline:
      case Record::Kind::kShared: {
        if (frame_.size() == rpc::kFramePartsMax) return Malformed();
        const bool shared = record.kind == Record::Kind::kShared;
        HR_ASSIGN_OR_RETURN(frame_.emplace_back(),
                            shared ? Borrow(record, file) : ReadBytes(record.size));
        if (record.ends_frame != 0) events.OnFrame(std::exchange(frame_, {}));
        return {};
      }
      case Record::Kind::kReturn:
      case Record::Kind::kKeep:
        arena_->Return(record.id, /*may_reuse=*/record.kind == Record::Kind::kReturn);
        return {};
      case Record::Kind::kRetire:
        mappings_.erase(record.segment);
        return {};
      case Record::Kind::kClose: {
        HR_ASSIGN_OR_RETURN(const Buffer message, ReadBytes(record.size));
        const Status reason = Error(static_cast<StatusCode>(record.id), Piece(message.view()));
        return reason.ok() ? Lost() : reason;
      }
      default:
        return Malformed();
    }
  }

  StatusOr<Buffer> Borrow(const Record& record, const FileDescriptor& file) {
    if (!mappings_.contains(record.segment)) {
      HR_ASSIGN_OR_RETURN(mappings_[record.segment], BorrowedSegment::Map(file));
    }
    return mappings_[record.segment]->Borrow(
        record.offset, record.size, [outbox = outbox_, loan = record.id](bool may_reuse) {
          outbox->Post(Record{may_reuse ? Record::Kind::kReturn : Record::Kind::kKeep, loan});
        });
  }

  const rpc::PrivateSocket socket_;
  const size_t inline_bytes_max_;
  std::atomic<bool> is_open_ = false;  // Once the handshake is over.
  const std::shared_ptr<Outbox> outbox_ = std::make_shared<Outbox>();
  const std::shared_ptr<SharedArena> arena_ =
      std::make_shared<SharedArena>([outbox = outbox_](uint64_t segment) {
        outbox->Post(Record{.kind = Record::Kind::kRetire, .segment = segment});
      });
  std::mutex write_mutex_;  // Held while a record is being written.
  std::mutex reason_mutex_;
  Status reason_;  // Guarded by reason_mutex_.
  // Only the reading thread uses these two.
  std::map<uint64_t, std::shared_ptr<BorrowedSegment>> mappings_;
  rpc::Frame frame_;
  std::thread reader_;
  std::thread writer_;  // The reading thread starts it.
};

}  // namespace

rpc::StreamPtr DialSharedMemory(const std::string& name, const rpc::Token& token,
                                rpc::EventsPtr events) {
  StatusOr<FileDescriptor> socket = ConnectLocal(name);
  if (!socket.ok()) return rpc::FailDial(*events, Unavailable(socket.status().message()));
  auto stream = std::make_shared<SharedMemoryStream>(*std::move(socket));
  stream->Start(std::move(events), token, name, /*is_caller=*/true);
  return stream;
}

rpc::StreamPtr AdoptLocalStream(FileDescriptor socket, rpc::EventsPtr events) {
  auto stream = std::make_shared<SharedMemoryStream>(std::move(socket), rpc::kFrameBytesMax);
  stream->Start(std::move(events), {}, "", /*is_caller=*/true);
  return stream;
}

StatusOr<std::unique_ptr<LocalListener>> ListenSharedMemory(const rpc::Token& token,
                                                            const rpc::Accept& accept,
                                                            std::string name) {
  if (name.empty()) name = absl::StrCat("headrace-", absl::Hex(Entropy(), absl::kZeroPad16));
  HR_ASSIGN_OR_RETURN(FileDescriptor socket, ListenLocal(name));
  const size_t streams_max = std::min<uint64_t>(kStreamsMax, OpenFileLimit() / 4);
  std::vector<std::weak_ptr<rpc::Stream>> streams;
  return std::make_unique<LocalListener>(name, std::move(socket), [=](FileDescriptor peer) mutable {
    std::erase_if(streams, [](const auto& stream) { return stream.expired(); });
    if (streams.size() >= streams_max) return;
    auto stream = std::make_shared<SharedMemoryStream>(std::move(peer));
    streams.push_back(stream);
    stream->Start(accept(stream), token, name, /*is_caller=*/false);
  });
}

}  // namespace headrace::service
