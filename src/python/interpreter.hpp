// How calls that wait live with the interpreter: its lock, its signals and its exit.
#pragma once

#include <nanobind/nanobind.h>

#include <functional>
#include <memory>

#include "anyccl/anyccl.hpp"

namespace anyccl::python {

// Lets other threads run while it lives. Once the interpreter is exiting, only the exiting thread gets past its end:
// Python would otherwise end a daemon thread by unwinding through frames that cannot take it.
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

// For anyccl_options.interrupted. It runs Python's signal handlers, and leaves what they raise as the pending
// exception.
int python_interrupts(void* unused);

// Lets Ctrl-C end this thread's calls too, while the main thread is stuck in native code that waits for them, as in a
// future of PyTorch's.
void heed_ctrl_c();

// For atexit: ends the calls of daemon threads.
void begin_exit();

// Runs once Python has finalised, unless it has expired by then. It must not use Python.
using ExitAction = std::function<void()>;
void run_at_exit(const std::shared_ptr<ExitAction>& action);

// A communicator or mailbox that Python owns. Any thread, or a signal handler, may close it while a call is using it:
// the call is then aborted, and the last user destroys it.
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

  void close() {
    const std::shared_ptr<Live> live = std::move(live_);
    if (!live) return;
    if (live.use_count() == 1) return without_gil([&] { live->resource.reset(); });
    try {
      live->resource->abort();
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a forked child has nothing to abort.
    }
  }

 private:
  struct Live {
    explicit Live(Resource given) : resource(std::move(given)) {}
    std::optional<Resource> resource;
    // Peers then hear that this rank has left, where it would otherwise seem to have been killed.
    ExitAction at_exit = [this] { resource.reset(); };
  };

  std::shared_ptr<Live> live_;
};

}  // namespace anyccl::python
