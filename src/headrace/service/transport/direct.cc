#include "headrace/service/transport/direct.h"

#include <mutex>
#include <utility>

namespace headrace::service {
namespace {

class DirectStream final : public rpc::Stream {
 public:
  explicit DirectStream(rpc::EventsPtr peer) : peer_(std::move(peer)) {}

  void Send(rpc::Frame frame) override {
    std::lock_guard lock(mutex_);
    if (peer_) peer_->OnFrame(std::move(frame));
  }

  void Close(const Status& reason) override {
    std::lock_guard lock(mutex_);
    if (peer_) std::exchange(peer_, nullptr)->OnClosed(reason);
  }

 private:
  std::mutex mutex_;
  rpc::EventsPtr peer_;  // Guarded by mutex_. Null once closed.
};

}  // namespace

rpc::Dial DialDirect(rpc::Accept accept) {
  return [accept = std::move(accept)](rpc::EventsPtr caller) {
    return std::make_shared<DirectStream>(
        accept(std::make_shared<DirectStream>(std::move(caller))));
  };
}

}  // namespace headrace::service
