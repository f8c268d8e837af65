#pragma once

#include <functional>
#include <memory>
#include <thread>

#include "headrace/base/environment.h"
#include "headrace/rpc/stream.h"
#include "headrace/service/packet.h"

namespace headrace::service {

// The one thread that drives a reader, a worker or a dispatcher. It owns their streams, whatever
// the transport, decodes frames into packets for a Handler, and runs posted tasks. Thread-safe.
class EventLoop {
 public:
  // Called on the loop's thread only.
  class Handler {
   public:
    virtual ~Handler() = default;
    virtual void OnPacket(LinkId link, Packet packet) = 0;
    // Not called for a link that was closed from this end.
    virtual void OnClosed(LinkId link, const Status& reason) = 0;
    // Called at the start, and then every kTick.
    virtual void OnTick(TimePoint now) = 0;
  };

  static constexpr Duration kTick = std::chrono::milliseconds(50);

  explicit EventLoop(Environment& environment = Environment::Real());
  ~EventLoop();

  // Borrows `handler` until Stop.
  void Start(Handler& handler);
  // Joins the thread and closes every link. Later calls do nothing. Never call it from the loop.
  void Stop(const Status& reason);

  void Post(std::function<void()> task);
  // Posts `task` and waits for it. False if the loop has stopped. Never call it from the loop.
  bool Call(const std::function<void()>& task);
  // Returns a Post function that stays safe to call after the loop is destroyed.
  std::function<void(std::function<void()>)> Poster();
  // The loop's time, which leaves out pauses of the process (AwakeClock). Call it from the loop.
  TimePoint Now() const;

  // Adds incoming streams. The result may outlive the loop, and then closes each new stream.
  // `on_accept` is called on the loop, before any of the link's events.
  rpc::Accept Acceptor(std::function<void(LinkId)> on_accept = nullptr);
  // Call it from the loop. With `on_closed`, the link's events go to the two callbacks instead.
  LinkId Dial(const rpc::Dial& dial, std::function<void(Packet)> on_packet = nullptr,
              std::function<void(const Status&)> on_closed = nullptr);

  void Send(LinkId link, const Packet& packet);
  void Send(LinkId link, v1::Header header) { Send(link, Packet{std::move(header)}); }
  void Close(LinkId link, const Status& reason);
  void Apply(const Effects& effects);
  // See rpc::Stream::allocator.
  std::shared_ptr<Allocator> AllocatorOf(LinkId link);

 private:
  class Core;

  Environment& environment_;
  std::shared_ptr<Core> core_;
  std::thread thread_;
  std::shared_ptr<void> driven_;  // Set instead of the thread when a simulation drives the loop.
};

}  // namespace headrace::service
