#include "anyccl/requests.h"

#include "runtime/api/boundary.hpp"
#include "runtime/api/described_call.hpp"
#include "runtime/comm/request_queue.hpp"

using namespace anyccl::runtime;

namespace {

anyccl_request* post_on(Communicator& communicator, const Call& call, Callback function) {
  // The handle is made first, because nothing may fail once the call is posted.
  auto handle = std::make_unique<anyccl_request>();
  handle->queue = communicator.posted_calls();
  handle->request = communicator.post(call, function);
  return handle.release();
}

RequestQueue& queue_of(const anyccl_request& handle) {
  if (handle.queue->inherited()) fail(ANYCCL_INVALID_ARGUMENT, "this request belongs to the parent process");
  return *handle.queue;
}

}  // namespace

anyccl_status anyccl_post(anyccl_comm* comm, const anyccl_call* call, anyccl_request** out) {
  return guarded([&] {
    *non_null("post", "out", out) = nullptr;
    Communicator& communicator = unwrap("post", comm);
    const anyccl_call given = upgrade_call("post", call);
    const Call plain = call_from(given);
    UnevenParts parts;
    *out = post_on(communicator, traits(plain.kind).uneven ? with_parts_from(given, communicator, parts) : plain, {});
  });
}

anyccl_status anyccl_post_function(anyccl_comm* comm, void (*function)(void*), void* context, anyccl_request** out) {
  return guarded([&] {
    *non_null("post_function", "out", out) = nullptr;
    *out = post_on(unwrap("post_function", comm), {}, {non_null("post_function", "function", function), context});
  });
}

anyccl_status anyccl_request_test(anyccl_request* request, int* done) {
  return guarded([&] {
    Request& state = *non_null("request_test", "request", request)->request;
    non_null("request_test", "done", done);
    *done = state.done || queue_of(*request).test(state) ? 1 : 0;
  });
}

anyccl_status anyccl_request_wait(anyccl_request* request, int* peer) {
  return guarded([&] {
    Request& state = *non_null("request_wait", "request", request)->request;
    if (!state.done) queue_of(*request).wait(state);
    if (state.failure) throw Failure(*state.failure);
    if (peer != nullptr) *peer = state.call.peer;
  });
}

anyccl_status anyccl_request_set_callback(anyccl_request* request, void (*callback)(void*), void* context) {
  return guarded([&] {
    const char* const function = "request_set_callback";
    queue_of(*non_null(function, "request", request))
        .set_callback(*request->request, {non_null(function, "callback", callback), context});
  });
}

void anyccl_request_destroy(anyccl_request* request) { delete request; }

anyccl_status anyccl_comm_flush(anyccl_comm* comm, double seconds) {
  return guarded([&] {
    const Communicator& communicator = unwrap("comm_flush", comm);
    communicator.posted_calls()->flush(seconds == 0 ? std::nullopt : std::optional(read_timeout(seconds)));
    communicator.node().throw_if_faulted();
  });
}

anyccl_status anyccl_comm_lock(anyccl_comm* comm) {
  return guarded([&] { unwrap("comm_lock", comm).posted_calls()->lock(); });
}

anyccl_status anyccl_comm_unlock(anyccl_comm* comm) {
  return guarded([&] { unwrap("comm_unlock", comm).posted_calls()->unlock(); });
}
