#include "python/requests.hpp"

#include <unistd.h>

#include <optional>

#include "base/scope_exit.hpp"

namespace anyccl::python {
namespace {

// Calls the Python function, and releases the reference that `context` owns. This may be a thread that is waiting for
// another request, or anyccl's own. On the main thread an exception is left pending for the wait to raise, as that of a
// signal handler is.
void call_once(void* context) {
  reenter_python([&] {
    std::optional<nb::python_error> pending;
    if (PyErr_Occurred() != nullptr) pending.emplace();
    try {
      nb::steal(static_cast<PyObject*>(context))();
    } catch (nb::python_error& error) {
      if (gettid() != getpid()) {
        error.discard_as_unraisable("a background call of anyccl");
      } else if (!pending) {
        pending.emplace(std::move(error));
      }
    }
    if (pending) pending->restore();
  });
}

// Gives `take` a reference to the function, for call_once.
template <class Take>
void hand_over(const nb::callable& function, Take take) {
  PyObject* const context = function.inc_ref().ptr();
  const anyccl_status status = without_gil([&] { return take(context); });
  if (status != ANYCCL_OK) function.dec_ref();
  check(status);
}

void raise_pending() {
  if (PyErr_Occurred() != nullptr) throw nb::python_error();
}

NativeRequest post_function(const NativeCommunicator& self, const nb::callable& function) {
  const std::shared_ptr<Communicator> comm = self.use();
  anyccl_request* request = nullptr;
  hand_over(function, [&](void* context) { return anyccl_post_function(comm->get(), call_once, context, &request); });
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
  hand_over(callback, [&](void* context) { return anyccl_request_set_callback(request_.get(), call_once, context); });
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
