// The GIL, and calls of Python code. Use these in place of nanobind's own.
//
// Before version 3.14, Python ends a daemon thread that wants the GIL during its exit by unwinding
// the thread's stack. That would drop references without the GIL, and abort the process at the
// first noexcept frame. Here such a thread sleeps until the process ends, as it does from 3.14 on.
#pragma once

#include <nanobind/nanobind.h>
#include <unistd.h>

#include <exception>
#include <utility>

namespace headrace::python {

namespace nb = nanobind;

[[noreturn]] inline void SleepForever() {
  for (;;) ::pause();
}

// Runs `body`, which may want the GIL. It is not inlined, since the compiler may leave out the
// clean-ups of a noexcept caller.
template <typename Body>
[[gnu::noinline]] auto OrSleepAtExit(Body body) {
  struct Guard {
    // Unwinding without an exception is the thread's end.
    ~Guard() {
      if (!has_returned && std::uncaught_exceptions() == exceptions) SleepForever();
    }
    int exceptions = std::uncaught_exceptions();
    bool has_returned = false;
  } guard;
  auto result = body();
  guard.has_returned = true;
  return result;
}

// Needs the GIL, which any Python code may give up and take again.
template <typename Callable, typename... Arguments>
nb::object CallPython(const Callable& callable, const Arguments&... arguments) {
  return OrSleepAtExit([&] { return callable(arguments...); });
}

// Holds the GIL, on any thread.
class Gil {
 public:
  Gil() {
    if (!nb::is_alive()) SleepForever();
    state_ = OrSleepAtExit(PyGILState_Ensure);
  }
  Gil(const Gil&) = delete;
  ~Gil() { PyGILState_Release(state_); }

 private:
  PyGILState_STATE state_;
};

template <typename Body>
auto WithoutGil(const Body& body) {
  struct Released {
    ~Released() {
      OrSleepAtExit([this] {
        PyEval_RestoreThread(state);
        return true;
      });
    }
    PyThreadState* state = PyEval_SaveThread();
  } const released;
  return body();
}

}  // namespace headrace::python
