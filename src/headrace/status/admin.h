// Asking a server of any kind how it is doing, and telling it to stop. Both need its token.
#pragma once

#include <functional>
#include <memory>

#include "headrace/base/thread_pool.h"
#include "headrace/base/wait.h"
#include "headrace/cluster/locator.h"
#include "headrace/rpc/credentials.h"
#include "headrace/rpc/unary.h"
#include "headrace/status/report.h"

namespace headrace::status {

// The server's end. It must outlive the listener that is given its acceptor.
class AdminService final : private rpc::UnaryService {
 public:
  // `stop` must not block.
  AdminService(Reporter report, std::function<void()> stop)
      : report_(std::move(report)), stop_(std::move(stop)) {}

  rpc::Accept Acceptor();

 private:
  void OnCall(rpc::UnaryCallPtr call) override;

  const Reporter report_;
  const std::function<void()> stop_;
  ThreadPool thread_{"headrace-admin", 1};
};

// A server that refuses the connection is an error at once. One that an address file names is
// waited for, since the file may be of an earlier run.
StatusOr<v1::ServerStatus> Ask(const Locator& server, const rpc::Credentials& credentials,
                               const Wait& wait);
// Returns once the server has drained and has hung up, with its status from before. Unlike Ask, it
// does not wait for a server to appear, since that one would belong to the next run.
StatusOr<v1::ServerStatus> Stop(const Locator& server, const rpc::Credentials& credentials,
                                const Wait& wait);

}  // namespace headrace::status
