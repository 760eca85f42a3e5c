#include "python/requests.hpp"

#include <unistd.h>

#include <optional>
#include <utility>

#include "base/scope_exit.hpp"

namespace anyccl::python {
namespace {

constinit thread_local bool exception_left_pending = false;

// A Python function that libanyccl will call once, from a thread that waits for another request or from its own.
struct Deferred {
  PyObject* function;
  // A posted function has this set. If the function does not run to its end, the rank is out of step with its peers.
  anyccl_comm* comm;
};

// On the main thread, signal handlers may raise at any point. Their exception is left pending for the wait to raise.
void call_once(void* context) {
  const std::unique_ptr<Deferred> deferred(static_cast<Deferred*>(context));
  reenter_python([&] {
    const nb::object function = nb::steal(deferred->function);
    std::optional<nb::python_error> pending;
    if (PyErr_Occurred() != nullptr || PyErr_CheckSignals() != 0) pending.emplace();
    // A callback settles a future, and is tried again because somebody may be waiting for that.
    for (int tries = deferred->comm != nullptr ? 1 : 2; tries > 0; --tries) {
      try {
        function();
        break;
      } catch (nb::python_error& error) {
        if (deferred->comm != nullptr) anyccl_comm_abort(deferred->comm);
        if (gettid() != getpid()) {
          error.discard_as_unraisable("a background call of anyccl");
        } else if (!pending) {
          pending.emplace(std::move(error));
        }
      }
    }
    if (!pending) return;
    pending->restore();
    exception_left_pending = true;
  });
}

// Gives `take` the context for call_once.
template <class Take>
void hand_over(const nb::callable& function, anyccl_comm* comm, Take take) {
  auto* const context = new Deferred{function.inc_ref().ptr(), comm};
  const anyccl_status status = without_gil([&] { return take(context); });
  if (status == ANYCCL_OK) return;
  delete context;
  function.dec_ref();
  check(status);
}

void raise_pending() {
  if (PyErr_Occurred() != nullptr) throw nb::python_error();
}

NativeRequest post_function(const NativeCommunicator& self, const nb::callable& function) {
  const std::shared_ptr<Communicator> comm = self.use();
  anyccl_request* request = nullptr;
  hand_over(function, comm->get(),
            [&](void* context) { return anyccl_post_function(comm->get(), call_once, context, &request); });
  return {request, comm};
}

// No signal handler can come between taking the lock and the code that releases it, as it could in Python.
void run_locked(const NativeCommunicator& self, nb::handle function, const nb::args& arguments) {
  const std::shared_ptr<Communicator> comm = self.use();
  check(without_gil([&] { return anyccl_comm_lock(comm->get()); }));
  const base::ScopeExit unlock([&] { anyccl_comm_unlock(comm->get()); });
  raise_pending();
  if (!nb::steal(PyObject_Call(function.ptr(), arguments.ptr(), nullptr)).is_valid()) throw nb::python_error();
}

}  // namespace

bool may_have_pending_exception() noexcept { return std::exchange(exception_left_pending, false); }

bool NativeRequest::test() const noexcept {
  int done = 0;
  // A forked child is refused, and its wait would then fail at once.
  return anyccl_request_test(request_.get(), &done) != ANYCCL_OK || done != 0;
}

anyccl_status NativeRequest::wait(int* peer) const noexcept {
  const std::shared_ptr<void> in_use = owner_.lock();
  return without_gil([&] { return anyccl_request_wait(request_.get(), peer); });
}

void NativeRequest::set_callback(const nb::callable& callback) const {
  hand_over(callback, nullptr,
            [&](void* context) { return anyccl_request_set_callback(request_.get(), call_once, context); });
  raise_pending();
}

void define_requests(nb::module_& module) {
  nb::class_<NativeRequest>(module, "Request")
      .def("done", &NativeRequest::test)
      .def("wait",
           [](const NativeRequest& self) {
             int peer = 0;
             check(self.wait(&peer));
             raise_pending();
             return peer;
           })
      .def("set_callback", &NativeRequest::set_callback);

  module.def("post_function", post_function)
      .def("run_locked", run_locked)
      .def("flush", [](const NativeCommunicator& self, double seconds) {
        const std::shared_ptr<Communicator> comm = self.use();
        // A fault belongs to the calls that it ended, whose requests report it.
        without_gil([&] { anyccl_comm_flush(comm->get(), seconds); });
        raise_pending();
      });
}

}  // namespace anyccl::python
