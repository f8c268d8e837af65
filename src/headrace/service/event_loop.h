#pragma once

#include <functional>
#include <memory>
#include <thread>

#include "headrace/base/environment.h"
#include "headrace/rpc/stream.h"
#include "headrace/service/packet.h"

namespace headrace::service {

// The event loop of a reader, a worker or a dispatcher. It owns their streams, whatever the
// transport, and turns frames into packets. Thread-safe.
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
  // Joins the loop and closes every link. Later calls of any kind do nothing.
  // Not to be called from the loop.
  void Stop(const Status& reason);

  void Post(std::function<void()> task);
  // Post, and waits until it has run. False if the loop has stopped. Not to be called from the
  // loop.
  bool Call(const std::function<void()>& task);
  // Post, for those who may outlive the switchboard.
  std::function<void(std::function<void()>)> Poster();
  // By an AwakeClock. To be called from the loop.
  TimePoint Now() const;

  // May outlive the switchboard, and then closes what it is given.
  rpc::Accept Acceptor();
  // To be called from the loop.
  // With `on_closed`, the link's events go to these two callbacks and not to the handler.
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
  std::shared_ptr<void> driven_;  // Set in place of the thread.
};

}  // namespace headrace::service
