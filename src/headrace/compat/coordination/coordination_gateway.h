#pragma once

#include <map>

#include "headrace/base/thread_pool.h"
#include "headrace/compat/coordination/coordination_calls.h"
#include "headrace/coordination/coordinator/service.h"

namespace headrace::compat {

// Serves stock JAX and TensorFlow clients from our coordinator. It keeps nothing but the calls that
// wait, so it has nothing to journal. Thread-safe.
class CoordinationGateway final : public rpc::UnaryService {
 public:
  // Borrows `service`, which must send its gateway's replies to OnReply.
  CoordinationGateway(coordination::Service& service, const coordination::TaskList& tasks);

  void OnCall(rpc::UnaryCallPtr call) override;
  rpc::Trailers TrailersOfRefusal() const override;
  void OnReply(v1::Reply reply);

  // Fails all calls, now and later, with Cancelled, which is the only code that JAX's poll
  // survives. Blocks until that is done.
  void Stop();

 private:
  struct Open {
    rpc::UnaryCallPtr call;
    Translation translation;
    Cancellation::Guard guard;
    size_t step = 0;
  };

  StatusOr<Translation> Translate(const rpc::UnaryCall& call) const;
  void Begin(const rpc::UnaryCallPtr& call);
  void Submit(Open open);
  Open Take(uint64_t id);
  void Continue(const v1::Reply& reply);
  void Cancel(const rpc::UnaryCallPtr& call);

  coordination::Service& service_;
  std::string jax_job_;
  // Only thread_ uses the rest.
  bool stopped_ = false;
  uint64_t last_id_ = 0;
  std::map<uint64_t, Open> open_;  // By the id of its present step.
  std::map<const rpc::UnaryCall*, uint64_t> ids_;
  ThreadPool thread_{"headrace-stock", 1};
};

}  // namespace headrace::compat
