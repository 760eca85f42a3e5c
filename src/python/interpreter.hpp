// How blocking calls cooperate with the interpreter: with the GIL, with signals, and with Python's exit.
#pragma once

#include <nanobind/nanobind.h>

#include <functional>
#include <memory>

#include "anyccl/anyccl.hpp"

namespace anyccl::python {

// Releases the GIL for its lifetime, if this thread holds it. If another thread has begun to exit the interpreter, the
// destructor blocks forever instead of taking the GIL back. Python would otherwise end this daemon thread by unwinding
// its stack, which our C++ frames do not survive.
class WithoutGil {
 public:
  WithoutGil();
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;
  ~WithoutGil();

 private:
  PyThreadState* state_;
};

template <class Call>
auto without_gil(Call call) {
  const WithoutGil released;
  return call();
}

// The callback for anyccl_options.interrupted. On the main thread it runs Python's signal handlers, and leaves any
// exception that they raise pending.
int python_interrupts(void* unused);
// Does the same, and also lets Ctrl-C interrupt the calls of other threads if the main thread cannot react to it. That
// happens when the main thread waits for those calls in native code, such as a future of PyTorch's.
int python_interrupts_any_thread(void* unused);

// Runs `action` with the GIL, on a thread that Python does not know. It does nothing if Python has begun to exit.
void enter_python(const std::function<void()>& action);
// The same for a callback of a call that Python has made. It also runs inside the program's exit handlers.
void reenter_python(const std::function<void()>& action);
bool python_is_exiting();
// Whether Python has been finalised, so that none of the program is left to run.
bool python_has_ended();

// For destructors, which may run with or without the GIL. Freeing memory, a graph or a communicator can wait for the
// GPU. Its kernels may be waiting for a rank on another thread, or for a fault to be delivered, and both need the GIL.
template <class Release>
void release_without_gil(Release release) {
  !python_has_ended() && PyGILState_Check() != 0 ? without_gil(release) : release();
}

// Called from atexit. It interrupts the calls that daemon threads are making, and waits briefly for them to return.
void begin_exit();

// Registers an action that runs after Python has finalised, unless the action has been destroyed by then. The action
// must not use Python.
using ExitAction = std::function<void()>;
void run_at_exit(const std::shared_ptr<ExitAction>& action);

// A communicator or mailbox that Python owns. Any thread, or a signal handler, may close it while a call is using it.
// The call is then aborted, and the last user destroys the resource.
template <class Resource>
class Closable {
 public:
  explicit Closable(Resource resource) : live_(std::make_shared<Live>(std::move(resource))) {
    run_at_exit({live_, &live_->at_exit});
  }

  std::shared_ptr<Resource> use() const {
    if (!live_ || !live_->resource) throw Error(ANYCCL_INVALID_ARGUMENT, "the communicator or mailbox is closed");
    return {live_, &*live_->resource};
  }

  bool is_in_use() const { return live_.use_count() > 1; }

  void close() {
    const std::shared_ptr<Live> live = std::move(live_);
    if (live.use_count() <= 1) return;
    try {
      live->resource->abort();
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a forked child has nothing to abort.
    }
  }

 private:
  struct Live {
    explicit Live(Resource given) : resource(std::move(given)) {}
    Live(const Live&) = delete;
    Live& operator=(const Live&) = delete;
    ~Live() {
      if (resource) release_without_gil([this] { resource.reset(); });
    }

    std::optional<Resource> resource;
    // Destroying the resource at exit tells peers that this rank has left. Otherwise it would seem to have been killed.
    ExitAction at_exit = [this] { resource.reset(); };
  };

  std::shared_ptr<Live> live_;
};

}  // namespace anyccl::python
