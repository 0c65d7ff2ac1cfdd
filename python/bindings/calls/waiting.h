// Long work without the GIL, which must give way to Ctrl-C and survive the end of Python.
#pragma once

#include <Python.h>
#include <cxxabi.h>
#include <unistd.h>

#include <functional>

namespace opsmith::python {

/// Before 3.14, a daemon thread that asks for the GIL while Python exits is unwound, which aborts
/// the process if C++ is on its stack. This parks it instead, as 3.14 does.
auto outlasting_python(const auto& call) {
  try {
    return call();
  } catch (const abi::__forced_unwind&) {
    for (;;) pause();
  }
}

/// Releases the GIL for as long as it lives.
class Unlocked {
 public:
  Unlocked() : state_(PyEval_SaveThread()) {}
  ~Unlocked() {
    outlasting_python([this] { PyEval_RestoreThread(state_); });
  }
  Unlocked(const Unlocked&) = delete;
  Unlocked& operator=(const Unlocked&) = delete;

 private:
  PyThreadState* state_;
};

/// Calls `compile` without the GIL. If that may take long, a signal handler's exception ends the
/// wait, and leaves `compile` to finish on a thread of its own.
void run_compiler(int stages, bool has_scripts, std::function<void()> compile);

/// Calls `kernel` without the GIL, and stops it if Ctrl-C would raise KeyboardInterrupt here.
void run_until_interrupted(const std::function<void()>& kernel);

/// Throws what a handler raises, such as KeyboardInterrupt.
void run_signal_handlers();

}  // namespace opsmith::python
