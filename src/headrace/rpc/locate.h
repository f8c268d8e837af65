// Dialling a server whose address may be in a file.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <utility>

#include "headrace/cluster/locator.h"
#include "headrace/rpc/stream.h"

namespace headrace::rpc {
namespace locate_internal {

class ClosedStream final : public Stream {
 public:
  void Send(Frame) override {}
  void Close(const Status&) override {}
};

class EventsOfFile final : public StreamEvents {
 public:
  EventsOfFile(const Address& address, EventsPtr events)
      : context_("the file names " + address.ToString()), events_(std::move(events)) {}

  void OnOpen() override { events_->OnOpen(); }
  void OnFrame(Frame frame) override { events_->OnFrame(std::move(frame)); }
  void OnClosed(const Status& reason) override {
    // The file may be left from an earlier run, and another kind of server may have the port now.
    const bool is_stale = reason.code() == StatusCode::kUnimplemented;
    events_->OnClosed(WithContext(is_stale ? Unavailable(reason.message()) : reason, context_));
  }

 private:
  std::string context_;
  EventsPtr events_;
};

}  // namespace locate_internal

// For a dial that has failed before it began.
inline StreamPtr FailDial(StreamEvents& events, const Status& reason) {
  events.OnClosed(reason);
  return std::make_shared<locate_internal::ClosedStream>();
}

// Each attempt resolves `server` anew. If that fails, OnClosed is called before the dial returns.
inline Dial DialLocated(Locator server, std::function<StreamPtr(const Address&, EventsPtr)> dial) {
  return [server = std::move(server), dial = std::move(dial)](EventsPtr events) -> StreamPtr {
    const StatusOr<Address> address = server.Resolve();
    if (!address.ok()) return FailDial(*events, address.status());
    if (server.is_file()) {
      events = std::make_shared<locate_internal::EventsOfFile>(*address, std::move(events));
    }
    return dial(*address, std::move(events));
  };
}

}  // namespace headrace::rpc
