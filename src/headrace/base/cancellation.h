#pragma once

#include <functional>
#include <memory>

#include "headrace/base/status.h"

namespace headrace {

// Says once, with a reason, that some work should end. Copies share their state. Thread-safe.
// Unlike with std::stop_token, dropping a callback never waits, so callbacks may cancel and drop
// each other from any thread.
class Cancellation {
 public:
  using Guard = std::shared_ptr<void>;

  Cancellation();

  // The first reason stays. It must not be OK. Runs the callbacks on this thread.
  void Cancel(const Status& reason) const;
  bool cancelled() const;
  // OK until it is cancelled.
  Status status() const;

  // Runs `callback` on cancellation, or at once if that is past. It is forgotten when the guard
  // goes, but may be running just then, so it must own what it uses.
  [[nodiscard]] Guard OnCancel(std::function<void(const Status&)> callback) const;
  // Cancels `other` too.
  [[nodiscard]] Guard PassTo(const Cancellation& other) const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace headrace
