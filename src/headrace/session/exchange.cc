#include "headrace/session/exchange.h"

namespace headrace::session {

Exchange::~Exchange() {
  if (!is_finished_) Finish(Error(StatusCode::kInternal, "the server has dropped the call"));
}

void Exchange::Keep(std::shared_ptr<void> thing) {
  std::lock_guard lock(mutex_);
  if (!is_finished_) kept_.push_back(std::move(thing));
}

void Exchange::Finish(StatusOr<rpc::Pieces> response) {
  std::unique_lock lock(mutex_);
  if (std::exchange(is_finished_, true)) return;
  auto kept = std::exchange(kept_, {});
  lock.unlock();
  if (!response.ok() && wrap_error_) response = wrap_error_(response.status());
  response.ok() ? call_->Answer(*std::move(response)) : call_->Fail(response.status(), {});
}

void Exchange::Attempt(const std::function<Status()>& work) {
  try {
    if (const Status status = work(); !status.ok()) Finish(status);
  } catch (const std::bad_alloc&) {
    Finish(Error(StatusCode::kResourceExhausted, "out of memory"));
  }
}

}  // namespace headrace::session
