#pragma once

#include <functional>

#include "headrace/base/thread_pool.h"
#include "headrace/base/timer_queue.h"
#include "headrace/rpc/unary.h"
#include "headrace/session/options.h"

namespace headrace::session {

// What a graph server shares with its master and its worker.
struct ServerContext {
  const Options& options;
  const DeviceName device;
  const uint64_t incarnation;
  ThreadPool& pool;
  TimerQueue& timers;
  Allocator& allocator;
  const rpc::ChannelPtr own_worker;
  // `with_token` says that the address came from a caller with the token. Any other address is
  // called with only a stock client's rights, unless it is in the server's own cluster spec.
  const std::function<rpc::ChannelPtr(const Address&, bool with_token)> dial;
};

}  // namespace headrace::session
