#include "headrace/rpc/multiplexer.h"

#include <cstring>
#include <utility>

namespace headrace::rpc {
namespace {

struct Label {
  enum class Kind : uint32_t { kOpen, kFrame, kClose };

  Buffer Part() const {
    return Buffer::CopyOf({reinterpret_cast<const char*>(this), sizeof *this});
  }

  uint64_t id = 0;
  Kind kind = Kind::kFrame;
  int32_t code = 0;  // Of a close, whose message is the second part.
};

}  // namespace

class Multiplexer::Channel final : public Stream {
 public:
  Channel(std::shared_ptr<Multiplexer> owner, uint64_t id) : owner_(std::move(owner)), id_(id) {}

  void Send(Frame frame) override {
    frame.insert(frame.begin(), Label{id_}.Part());
    if (const StreamPtr carrier = owner_->Carrier()) carrier->Send(std::move(frame));
  }

  void Close(const Status& reason) override {
    const StreamPtr carrier = owner_->Carrier();
    if (!owner_->Remove(id_) || !carrier) return;
    const Label label{id_, Label::Kind::kClose, static_cast<int32_t>(reason.code())};
    carrier->Send({label.Part(), Buffer::CopyOf(Message(reason))});
  }

  std::shared_ptr<Allocator> allocator() override {
    const StreamPtr carrier = owner_->Carrier();
    return carrier ? carrier->allocator() : nullptr;
  }

 private:
  std::shared_ptr<Multiplexer> owner_;
  uint64_t id_;
};

std::shared_ptr<Multiplexer> Multiplexer::Start(const rpc::Dial& carrier, Accept accept,
                                                std::function<void(const Status&)> on_closed) {
  auto self = std::make_shared<Multiplexer>();
  self->accept_ = std::move(accept);
  self->on_closed_ = std::move(on_closed);
  std::lock_guard lock(self->mutex_);  // The first frame must find the carrier.
  self->carrier_ = carrier(self);
  return self;
}

StreamPtr Multiplexer::Dial(EventsPtr events) {
  std::unique_lock lock(mutex_);
  const uint64_t id = ++last_id_;
  if (const Status end = end_; !end.ok()) {
    lock.unlock();
    events->OnClosed(end);
  } else {
    channels_[id] = std::move(events);
    carrier_->Send({Label{id, Label::Kind::kOpen}.Part()});
  }
  return std::make_shared<Channel>(shared_from_this(), id);
}

void Multiplexer::Close(const Status& reason) {
  std::unique_lock lock(mutex_);
  const StreamPtr carrier = std::exchange(carrier_, nullptr);
  end_.Update(reason);
  lock.unlock();
  if (carrier) carrier->Close(reason);
}

void Multiplexer::OnFrame(Frame frame) {
  Label label;
  if (frame[0].size() != sizeof label) return;
  std::memcpy(&label, frame[0].data(), sizeof label);
  frame.erase(frame.begin());
  if (label.kind == Label::Kind::kOpen && accept_) {
    EventsPtr events = accept_(std::make_shared<Channel>(shared_from_this(), label.id));
    std::lock_guard lock(mutex_);
    channels_[label.id] = std::move(events);
  } else if (label.kind == Label::Kind::kClose && !frame.empty()) {
    const EventsPtr events = Remove(label.id);
    if (events)
      events->OnClosed(Error(static_cast<StatusCode>(label.code), Piece(frame[0].view())));
  } else if (label.kind == Label::Kind::kFrame) {
    std::unique_lock lock(mutex_);
    const auto found = channels_.find(label.id);
    const EventsPtr events = found == channels_.end() ? nullptr : found->second;
    lock.unlock();
    if (events) events->OnFrame(std::move(frame));
  }
}

void Multiplexer::OnClosed(const Status& reason) {
  std::unique_lock lock(mutex_);
  end_.Update(reason);
  const std::map<uint64_t, EventsPtr> channels = std::exchange(channels_, {});
  lock.unlock();
  for (const auto& [id, events] : channels) events->OnClosed(reason);
  if (on_closed_) on_closed_(reason);
}

StreamPtr Multiplexer::Carrier() {
  std::lock_guard lock(mutex_);
  return carrier_;
}

EventsPtr Multiplexer::Remove(uint64_t id) {
  std::lock_guard lock(mutex_);
  auto node = channels_.extract(id);
  return node ? std::move(node.mapped()) : nullptr;
}

}  // namespace headrace::rpc
