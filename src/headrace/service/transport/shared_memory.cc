#include "headrace/service/transport/shared_memory.h"

#include <sys/socket.h>

#include <cerrno>
#include <map>

#include "headrace/base/host_limits.h"
#include "headrace/base/random.h"
#include "headrace/base/thread_pool.h"
#include "headrace/rpc/handshake.h"
#include "headrace/rpc/locate.h"
#include "headrace/rpc/socket.h"
#include "headrace/service/transport/borrowed_segment.h"
#include "headrace/service/transport/outbox.h"
#include "headrace/service/transport/shared_arena.h"

namespace headrace::service {
namespace {

constexpr size_t kInlineBytesMax = BufferPool::kPooledBytesMin - 1;
constexpr timeval kHandshakeTimeout = {.tv_sec = 5};
// Each stream has two threads. Callers beyond this, or a quarter of `ulimit -n`, fall back to TCP.
constexpr size_t kStreamsMax = 512;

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
          if (is_open_) {
            outbox_->EndTurn();
            writer_ = NamedThread("headrace-send", [this] { WriteAll(); });
          }
          while (status.ok()) status = ReadRecord(*events);
          Close(status);
          std::lock_guard lock(reason_mutex_);
          events->OnClosed(reason_);
        });
  }

  // Waking the writing thread costs more than writing a small frame.
  void Send(rpc::Frame frame) override {
    size_t size = 0;
    for (const Buffer& part : frame) size += sizeof(LocalRecord) + part.size();
    std::string bytes;
    if (size > kInlineBytesMax || !outbox_->TryTurn(bytes)) return outbox_->Post(std::move(frame));
    for (const Buffer& part : frame)
      bytes.append(RecordOf(part, frame).Bytes()).append(part.view());
    std::unique_lock lock(write_mutex_);
    // The writing thread meets any error again.
    const ssize_t sent = SendOnce(socket_.get(), bytes, {}, /*wait=*/false);
    unsent_ = bytes.substr(std::max<ssize_t>(sent, 0));
    const bool has_unsent = !unsent_.empty();
    lock.unlock();
    outbox_->EndTurn(has_unsent);
  }

  void Close(const Status& reason) override {
    std::lock_guard lock(reason_mutex_);
    if (!outbox_->Close()) return;
    reason_ = reason;
    if (const std::unique_lock between_records(write_mutex_, std::try_to_lock);
        between_records && is_open_ && unsent_.empty()) {
      const std::string message = Message(reason).substr(0, kInlineBytesMax);
      const LocalRecord record{LocalRecord::Kind::kClose, static_cast<uint64_t>(reason.code()),
                               message.size()};
      SendAll(socket_.file(), {record.Bytes(), message}, FileDescriptor(), /*wait=*/false);
    }
    ::shutdown(socket_.get(), SHUT_RDWR);
  }

  std::shared_ptr<Allocator> allocator() override { return arena_; }

 private:
  static Status Lost() { return Unavailable("the connection closed"); }
  static Status Malformed() { return InvalidArgument("malformed record on the local socket"); }

  static LocalRecord RecordOf(const Buffer& part, const rpc::Frame& frame) {
    return {.size = part.size(), .ends_frame = &part == &frame.back() ? 1U : 0U};
  }

  void WriteAll() {
    while (true) {
      std::string bytes;
      const std::optional<Outbox::Item> item = outbox_->Take(bytes);
      if (!item) return;
      Status status;
      if (const auto* record = std::get_if<LocalRecord>(&*item)) bytes += record->Bytes();
      if (const auto* frame = std::get_if<rpc::Frame>(&*item)) status = AddFrame(*frame, bytes);
      if (status.ok()) status = Write(bytes);
      if (!status.ok()) {
        // If the peer has gone, the reading thread may yet find its reason.
        if (status != Lost()) Close(status);
        return;
      }
      outbox_->EndTurn();
    }
  }

  // Appends the frame's records to `bytes`, which it writes early if they grow large.
  Status AddFrame(const rpc::Frame& frame, std::string& bytes) {
    for (const Buffer& part : frame) {
      LocalRecord record = RecordOf(part, frame);
      std::optional<StatusOr<SharedArena::Loan>> lent;
      if (part.size() > kInlineBytesMax) lent = arena_->Lend(part);
      if (!lent || (!lent->ok() && part.size() <= inline_bytes_max_)) {
        bytes += record.Bytes();
        if (bytes.size() + part.size() <= kInlineBytesMax) {
          bytes += part.view();
        } else {
          HR_RETURN_IF_ERROR(Write(std::exchange(bytes, {}), part.view()));
        }
        continue;
      }
      HR_ASSIGN_OR_RETURN(const SharedArena::Loan loan, *std::move(lent));
      record.kind = LocalRecord::Kind::kShared;
      record.id = loan.id;
      record.segment = loan.segment;
      record.offset = loan.offset;
      if (loan.file.valid()) {  // It must come with the first byte of its record. See SocketReader.
        HR_RETURN_IF_ERROR(Write(std::exchange(bytes, {})));
        HR_RETURN_IF_ERROR(Write(record.Bytes(), {}, loan.file));
      } else {
        bytes += record.Bytes();
      }
    }
    return {};
  }

  Status Write(std::string_view bytes, std::string_view more = {},
               const FileDescriptor& file = FileDescriptor()) {
    std::lock_guard lock(write_mutex_);
    if (SendAll(socket_.file(), {std::exchange(unsent_, {}), bytes, more}, file)) return {};
    return errno == EPIPE || errno == ECONNRESET ? Lost() : SystemError(errno, "local socket");
  }

  StatusOr<Buffer> ReadBytes(size_t size) {
    if (size > inline_bytes_max_) return Malformed();
    HR_ASSIGN_OR_RETURN(Buffer bytes, HeapAllocator().Allocate(size));
    if (!incoming_.Read(bytes.data(), size)) return Lost();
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
    LocalRecord record;
    if (!incoming_.Await() || !incoming_.Read(&record, sizeof record)) return Lost();
    switch (record.kind) {
      case LocalRecord::Kind::kInline:
      case LocalRecord::Kind::kShared: {
        if (frame_.size() == rpc::kFramePartsMax) return Malformed();
        const bool shared = record.kind == LocalRecord::Kind::kShared;
        HR_ASSIGN_OR_RETURN(frame_.emplace_back(),
                            shared ? Borrow(record) : ReadBytes(record.size));
        if (record.ends_frame != 0) events.OnFrame(std::exchange(frame_, {}));
        return {};
      }
      case LocalRecord::Kind::kReturn:
      case LocalRecord::Kind::kKeep:
        arena_->Return(record.id, /*may_reuse=*/record.kind == LocalRecord::Kind::kReturn);
        return {};
      case LocalRecord::Kind::kRetire:
        mappings_.erase(record.segment);
        return {};
      case LocalRecord::Kind::kClose: {
        HR_ASSIGN_OR_RETURN(const Buffer message, ReadBytes(record.size));
        const Status reason = Error(static_cast<StatusCode>(record.id), Piece(message.view()));
        return reason.ok() ? Lost() : reason;
      }
      default:
        return Malformed();
    }
  }

  StatusOr<Buffer> Borrow(const LocalRecord& record) {
    if (!mappings_.contains(record.segment)) {
      HR_ASSIGN_OR_RETURN(mappings_[record.segment], BorrowedSegment::Map(incoming_.TakeFile()));
    }
    return mappings_[record.segment]->Borrow(
        record.offset, record.size,
        [outbox = outbox_, loan = record.id, size = record.size](bool may_reuse) {
          may_reuse ? outbox->Return(loan, size)
                    : outbox->Post(LocalRecord{LocalRecord::Kind::kKeep, loan});
        });
  }

  const rpc::PrivateSocket socket_;
  const size_t inline_bytes_max_;
  std::atomic<bool> is_open_ = false;  // Once the handshake is over.
  const std::shared_ptr<Outbox> outbox_ = std::make_shared<Outbox>();
  const std::shared_ptr<SharedArena> arena_ =
      std::make_shared<SharedArena>([outbox = outbox_](uint64_t segment) {
        outbox->Post(LocalRecord{.kind = LocalRecord::Kind::kRetire, .segment = segment});
      });
  std::mutex write_mutex_;  // Held while a record is being written.
  std::string unsent_;      // What Send could not write. Guarded by write_mutex_.
  std::mutex reason_mutex_;
  Status reason_;  // Guarded by reason_mutex_.
  // Only the reading thread uses these three.
  SocketReader incoming_{socket_.file()};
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
