// Many streams over one.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>

#include "headrace/rpc/stream.h"

namespace headrace::rpc {

// Carries many streams over one. One end dials them, and the other accepts them. Each frame gets a
// first part that names its stream. When the carrier closes, all streams close with its reason.
// Thread-safe.
class Multiplexer final : public StreamEvents, public std::enable_shared_from_this<Multiplexer> {
 public:
  // `accept` is empty at the end that dials. `on_closed` may be empty too.
  static std::shared_ptr<Multiplexer> Start(const rpc::Dial& carrier, Accept accept,
                                            std::function<void(const Status&)> on_closed);

  StreamPtr Dial(EventsPtr events);
  // The owner must call this, and not from a stream's events.
  void Close(const Status& reason);

 private:
  class Channel;

  void OnFrame(Frame frame) override;
  void OnClosed(const Status& reason) override;
  StreamPtr Carrier();
  EventsPtr Remove(uint64_t id);

  Accept accept_;
  std::function<void(const Status&)> on_closed_;
  std::mutex mutex_;  // Guards all below.
  StreamPtr carrier_;
  std::map<uint64_t, EventsPtr> channels_;
  uint64_t last_id_ = 0;
  Status end_;
};

}  // namespace headrace::rpc
