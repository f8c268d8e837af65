#pragma once

#include <cstdint>
#include <functional>
#include <memory>

#include "headrace/base/clock.h"
#include "headrace/base/random.h"

namespace headrace {

// Time, chance and threads, as a process has them. A simulation overrides all three.
class Environment {
 public:
  static Environment& Real() {
    static auto* const real = new Environment();
    return *real;
  }

  virtual ~Environment() = default;

  virtual TimePoint Now() { return Clock::now(); }
  virtual uint64_t NewSeed() { return Entropy(); }
  // How long a thread may block for an answer that is `worth` that long.
  virtual Duration Patience(Duration worth) { return worth; }
  // Offers to do a thread's work: `step` is then called now and again for as long as the result
  // lives, and says whether it found anything to do. Null: the caller must start its own thread.
  virtual std::shared_ptr<void> Drive(const std::function<bool()>& /*step*/) { return nullptr; }
};

}  // namespace headrace
