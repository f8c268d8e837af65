#include "headrace/rpc/stream_calls.h"

#include <algorithm>
#include <cstring>

namespace headrace::rpc {
namespace {

enum class Kind : char { kCall, kAnswer, kFailure, kCancel };

struct CallHeader {
  static constexpr size_t kFixedBytes = 17;

  // Takes the heading off the frame.
  static StatusOr<CallHeader> From(Frame& frame) {
    const Buffer first = frame.front();
    if (first.size() < kFixedBytes) return InvalidArgument("a call's header is cut short");
    CallHeader header{.kind = static_cast<Kind>(first.data()[0]),
                      .text = std::string(first.view().substr(kFixedBytes))};
    std::memcpy(&header.id, first.data() + 1, sizeof id);
    std::memcpy(&header.number, first.data() + 1 + sizeof id, sizeof number);
    frame.erase(frame.begin());
    return header;
  }

  Frame Before(Payload payload = {}) const {
    std::string bytes(kFixedBytes, static_cast<char>(kind));
    std::memcpy(bytes.data() + 1, &id, sizeof id);
    std::memcpy(bytes.data() + 1 + sizeof id, &number, sizeof number);
    payload.insert(payload.begin(), Buffer::Adopt(bytes + text));
    return payload;
  }

  Kind kind = Kind::kCall;
  uint64_t id = 0;
  int64_t number = 0;
  std::string text;
};

// The server's end of one stream.
class ServerEnd final : public StreamEvents, public std::enable_shared_from_this<ServerEnd> {
 public:
  ServerEnd(UnaryService& service, StreamPtr stream, bool has_token)
      : service_(service), stream_(std::move(stream)), has_token_(has_token) {}

  bool has_token() const { return has_token_; }
  std::string host() const { return stream_->host(); }

  void OnFrame(Frame frame) override;

  void OnClosed(const Status& /*reason*/) override {
    std::unique_lock lock(mutex_);
    const auto open = std::exchange(open_, {});
    lock.unlock();
    for (const auto& [id, cancellation] : open) cancellation.Cancel(CallerGone());
  }

  void Reply(const CallHeader& header, Payload response) {
    if (Take(header.id)) stream_->Send(header.Before(std::move(response)));
  }

 private:
  std::optional<Cancellation> Take(uint64_t id) {
    std::lock_guard lock(mutex_);
    const auto found = open_.extract(id);
    return found ? std::optional(found.mapped()) : std::nullopt;
  }

  UnaryService& service_;
  const StreamPtr stream_;
  const bool has_token_;
  std::mutex mutex_;
  std::map<uint64_t, Cancellation> open_;  // Guarded by mutex_.
};

class IgnoredEvents final : public StreamEvents {
 public:
  void OnFrame(Frame) override {}
  void OnClosed(const Status&) override {}
};

class StreamCall final : public UnaryCall {
 public:
  StreamCall(std::shared_ptr<ServerEnd> server_end, CallHeader header, Payload request)
      : UnaryCall(std::move(header.text), std::move(request), server_end->has_token()),
        server_end_(std::move(server_end)),
        id_(header.id) {
    if (header.number >= 0)
      timeout_ = std::chrono::microseconds(std::min(header.number, INT64_MAX >> 12));
  }

  std::string host() const override { return server_end_->host(); }

  void Answer(Payload response) override {
    server_end_->Reply({Kind::kAnswer, id_}, std::move(response));
  }
  void Fail(const Status& status, const Trailers& /*trailers*/) override {
    server_end_->Reply({Kind::kFailure, id_, status.raw_code(), Message(status)}, {});
  }

 private:
  const std::shared_ptr<ServerEnd> server_end_;
  const uint64_t id_;
};

void ServerEnd::OnFrame(Frame frame) {
  StatusOr<CallHeader> header = CallHeader::From(frame);
  if (!header.ok()) return stream_->Close(header.status());
  const uint64_t id = header->id;
  if (header->kind != Kind::kCall) {
    if (const auto cancellation = Take(id)) cancellation->Cancel(CallerGone());
    return;
  }
  auto call =
      std::make_shared<StreamCall>(shared_from_this(), *std::move(header), std::move(frame));
  {
    std::lock_guard lock(mutex_);
    open_.emplace(id, call->cancellation());
  }
  service_.OnCall(std::move(call));
}

}  // namespace

Accept ServeCalls(UnaryService& service) {
  return [&service](StreamPtr stream) {
    return std::make_shared<ServerEnd>(service, std::move(stream), /*has_token=*/true);
  };
}

Accept ServeForwardedCalls(UnaryService& service, Trust trust) {
  return [&service, trust = std::move(trust)](StreamPtr stream) -> EventsPtr {
    const Status status = trust.Admit(stream->host());
    if (status.ok())
      return std::make_shared<ServerEnd>(service, std::move(stream), /*has_token=*/false);
    stream->Close(status);
    return std::make_shared<IgnoredEvents>();
  };
}

class StreamChannel::Events final : public StreamEvents {
 public:
  explicit Events(std::weak_ptr<StreamChannel> channel) : channel_(std::move(channel)) {}

  void OnFrame(Frame frame) override {
    const auto channel = channel_.lock();
    if (!channel) return;
    const StatusOr<CallHeader> header = CallHeader::From(frame);
    if (!header.ok()) return channel->Close(header.status());
    if (header->kind == Kind::kAnswer) {
      channel->Finish(header->id, std::move(frame));
    } else {
      const auto code = static_cast<StatusCode>(std::clamp<int64_t>(header->number, 1, 16));
      channel->Finish(header->id, Error(code, header->text));
    }
  }

  void OnClosed(const Status& reason) override {
    if (const auto channel = channel_.lock()) channel->Close(reason);
  }

 private:
  const std::weak_ptr<StreamChannel> channel_;
};

void StreamChannel::Connect(const Dial& dial) {
  const StreamPtr stream = dial(std::make_shared<Events>(weak_from_this()));
  std::lock_guard lock(mutex_);
  if (!end_.ok()) return stream->Close(end_);
  for (Frame& frame : std::exchange(backlog_, {})) stream->Send(std::move(frame));
  stream_ = stream;
}

void StreamChannel::Close(const Status& reason) {
  std::unique_lock lock(mutex_);
  if (!end_.ok()) return;
  end_ = reason;
  backlog_.clear();
  if (stream_) stream_->Close(reason);
  const auto pending = std::exchange(pending_, {});
  lock.unlock();
  for (const auto& [id, call] : pending) call.done(reason);
}

Status StreamChannel::end() const {
  std::lock_guard lock(mutex_);
  return end_;
}

void StreamChannel::Call(const std::string& method, Payload request, const CallOptions& options,
                         Done done) {
  std::unique_lock lock(mutex_);
  if (const Status end = end_.ok() ? options.cancellation.status() : end_; !end.ok()) {
    lock.unlock();
    return done(end);
  }
  const auto self = shared_from_this();
  const uint64_t id = ++last_id_;
  pending_.emplace(id, Pending{std::move(done), self});
  lock.unlock();
  const int64_t micros = options.timeout ? *options.timeout / std::chrono::microseconds(1) : -1;
  Send(CallHeader{Kind::kCall, id, micros, method}.Before(std::move(request)));
  Cancellation::Guard guard = options.cancellation.OnCancel([self, id](const Status& reason) {
    if (self->Finish(id, reason)) self->Send(CallHeader{Kind::kCancel, id}.Before());
  });
  lock.lock();
  if (const auto found = pending_.find(id); found != pending_.end())
    found->second.guard = std::move(guard);
}

bool StreamChannel::Finish(uint64_t id, StatusOr<Payload> result) {
  std::unique_lock lock(mutex_);
  const auto call = pending_.extract(id);
  lock.unlock();
  if (call) call.mapped().done(std::move(result));
  return !call.empty();
}

void StreamChannel::Send(Frame frame) {
  std::unique_lock lock(mutex_);
  if (!end_.ok()) return;
  if (!stream_) return backlog_.push_back(std::move(frame));
  lock.unlock();  // The stream, once it is set, does not change.
  stream_->Send(std::move(frame));
}

}  // namespace headrace::rpc
