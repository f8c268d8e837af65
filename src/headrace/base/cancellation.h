#pragma once

#include <functional>
#include <memory>

#include "headrace/base/status.h"

namespace headrace {

// Signals once, with a reason, that some work should stop. Copies share their state. Thread-safe.
// Unlike with std::stop_token, unregistering a callback never waits, so callbacks may cancel and
// unregister each other from any thread.
class Cancellation {
 public:
  using Guard = std::shared_ptr<void>;

  Cancellation();

  // Runs the callbacks on this thread. Only the first call has an effect. `reason` must not be OK.
  void Cancel(const Status& reason) const;
  bool cancelled() const;
  // OK until it is cancelled.
  Status status() const;

  // Runs `callback` on cancellation, or at once if already cancelled. Destroying the guard
  // unregisters it. It may be running at that moment, so it must own what it uses.
  [[nodiscard]] Guard OnCancel(std::function<void(const Status&)> callback) const;
  // While the guard lives, cancelling this object cancels `other` too.
  [[nodiscard]] Guard PassTo(const Cancellation& other) const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace headrace
