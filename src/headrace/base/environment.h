#pragma once

#include <cstdint>
#include <functional>
#include <memory>

#include "headrace/base/clock.h"
#include "headrace/base/random.h"

namespace headrace {

// A process's clock, random seeds and threads. A simulation overrides all three.
class Environment {
 public:
  static Environment& Real() {
    static auto* const real = new Environment();
    return *real;
  }

  virtual ~Environment() = default;

  virtual TimePoint Now() { return Clock::now(); }
  virtual uint64_t NewSeed() { return Entropy(); }
  // How long a thread that would like to block for `wanted` may do so. Zero in a simulation.
  virtual Duration BlockingTime(Duration wanted) { return wanted; }
  // Lets a simulation replace a thread. It calls `step` from time to time while the result lives,
  // and `step` returns whether it found work. If the result is null, start a real thread.
  virtual std::shared_ptr<void> Drive(const std::function<bool()>& /*step*/) { return nullptr; }
};

}  // namespace headrace
