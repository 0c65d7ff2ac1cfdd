#include "calls/waiting.h"

#include <nanobind/nanobind.h>
#include <pthread.h>

#include <csignal>
#include <future>
#include <optional>
#include <thread>

#include "runtime/interrupt.h"

// The linker sends here what would register the module's static destructors, LLVM's among them.
// They must never run, as other threads may still be compiling when the process exits.
// NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming,cert-*)
extern "C" int __wrap___cxa_atexit(void (* /*destructor*/)(void*), void* /*object*/,
                                   void* /*module*/) {
  return 0;
}

namespace opsmith::python {
namespace {

namespace nb = nanobind;

/// Python handles signals on the first thread of a process, which is also a forked child's.
bool is_main_thread() {
  thread_local bool is_main = gettid() == getpid();
  [[maybe_unused]] static const int registered =
      pthread_atfork(nullptr, nullptr, [] { is_main = true; });
  return is_main;
}

/// A handler of the user's may not raise, and a kernel that has stopped cannot go on.
bool has_usual_handler() {
  // `signal` wraps this in a search of an enum, which takes microseconds.
  static PyObject* get_handler = nullptr;
  static PyObject* usual = nullptr;
  if (get_handler == nullptr) {
    const nb::module_ signals = nb::module_::import_("_signal");
    usual = nb::getattr(signals, "default_int_handler").release().ptr();
    get_handler = nb::getattr(signals, "getsignal").release().ptr();
  }
  return nb::handle(get_handler)(SIGINT).is(usual);
}

}  // namespace

void run_signal_handlers() {
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
}

void run_compiler(int stages, bool has_scripts, std::function<void()> compile) {
  constexpr int kFewStages = 100;
  if (stages <= kFewStages && !has_scripts) {
    const Unlocked unlocked;
    return compile();
  }
  std::packaged_task<void()> task(std::move(compile));
  std::future<void> done = task.get_future();
  std::thread(std::move(task)).detach();
  for (;; run_signal_handlers()) {
    const Unlocked unlocked;
    if (done.wait_for(std::chrono::milliseconds(50)) == std::future_status::ready) break;
  }
  done.get();
}

void run_until_interrupted(const std::function<void()>& kernel) {
  try {
    std::optional<InterruptScope> scope;
    if (is_main_thread() && has_usual_handler()) {
      run_signal_handlers();
      scope.emplace();
    }
    const Unlocked unlocked;
    kernel();
  } catch (const std::runtime_error&) {
    run_signal_handlers();
    throw;
  }
}

}  // namespace opsmith::python
