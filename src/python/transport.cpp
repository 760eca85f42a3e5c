#include "python/transport.hpp"

#include <nanobind/stl/vector.h>

#include <cstring>

namespace anyccl::python {
namespace {

// Python's objects must not be touched while it finalises, so the carrier is then left alive.
struct Carrier {
  nanobind::handle object;
  TransportProgress* progress;  // The carrier owns it.
};

nanobind::object view_of(void* data, size_t bytes) {
  return nanobind::steal(
      PyMemoryView_FromMemory(static_cast<char*>(data), static_cast<Py_ssize_t>(bytes), PyBUF_WRITE));
}

// An exception, such as a KeyboardInterrupt, stays pending until the call returns to Python.
int post_message(void* context, const anyccl_message* message) {
  int result = 1;
  reenter_python([&] {
    try {
      static_cast<Carrier*>(context)->object.attr("post")(message->sends != 0, message->peer, message->tag,
                                                          view_of(message->data, message->bytes));
      result = 0;
    } catch (nanobind::python_error& error) {
      error.restore();
    }
  });
  return result;
}

int test_message(void* context, uint64_t number) {
  const TransportProgress& progress = *static_cast<Carrier*>(context)->progress;
  const bool is_lost = progress.is_lost.load();
  if (number < progress.finished.load()) return 1;
  return is_lost ? -1 : 0;
}

// These run after a fault, whose exception may be pending already. A signal handler's exception must not cut them
// short.
template <class Action>
void clean_up_with(void* context, Action action) {
  reenter_python([&] {
    const nanobind::error_scope keeps_pending_error;
    for (int tries = 0; tries < 3; ++tries) {
      try {
        return action(static_cast<Carrier*>(context)->object);
      } catch (nanobind::python_error& error) {
        error.discard_as_unraisable("anyccl's transport");
      }
    }
  });
}

void cancel_messages(void* context) {
  clean_up_with(context, [](nanobind::handle carrier) { carrier.attr("cancel")(); });
}

void send_notice(void* context, const void* notice, const int* peers, size_t count) {
  clean_up_with(context, [&](nanobind::handle carrier) {
    const std::string marked = std::string(static_cast<const char*>(notice), ANYCCL_NOTICE_BYTES) + '\1';
    carrier.attr("send_notice")(nanobind::bytes(marked.data(), marked.size()), std::vector(peers, peers + count));
  });
}

int poll_notice(void* context, void* notice) {
  auto& received = static_cast<Carrier*>(context)->progress->notice;
  if (std::atomic_ref(received.back()).load() == 0) return 0;
  std::memcpy(notice, received.data(), ANYCCL_NOTICE_BYTES);
  return 1;
}

void release_carrier(void* context) {
  clean_up_with(context, [](nanobind::handle carrier) { carrier.dec_ref(); });
  delete static_cast<Carrier*>(context);
}

}  // namespace

anyccl_transport transport_of(nanobind::handle carrier) {
  auto* const progress = nanobind::cast<TransportProgress*>(carrier.attr("progress"));
  return {.struct_size = sizeof(anyccl_transport),
          .name = nanobind::cast<const char*>(carrier.attr("name")),
          .context = new Carrier{carrier.inc_ref(), progress},
          .post = post_message,
          .test = test_message,
          .cancel = cancel_messages,
          .send_notice = send_notice,
          .poll_notice = poll_notice,
          .release = release_carrier};
}

void define_transport(nanobind::module_& module) {
  nanobind::class_<TransportProgress>(module, "TransportProgress")
      .def(nanobind::init<>())
      .def("note_finished", [](TransportProgress& self) { ++self.finished; })
      .def("note_lost", [](TransportProgress& self) { self.is_lost = true; })
      .def("notice", [](TransportProgress& self) { return view_of(self.notice.data(), self.notice.size()); });
}

}  // namespace anyccl::python
