#include "runtime/symmetric/heap.hpp"

#include <cstring>

#include "runtime/api/all_ranks.hpp"
#include "runtime/api/boundary.hpp"
#include "runtime/comm/group.hpp"
#include "runtime/comm/setup_call.hpp"

using namespace anyccl::runtime;

namespace {

Heap& unwrap_heap(const char* function, const anyccl_heap* heap) {
  auto& unwrapped = *static_cast<Heap*>(const_cast<anyccl_heap*>(non_null(function, "heap", heap)));
  if (unwrapped.inherited()) fail(ANYCCL_INVALID_ARGUMENT, function, ": this heap belongs to the parent process");
  return unwrapped;
}

std::unique_ptr<Heap> create_heap(Communicator& communicator, size_t bytes, const anyccl_heap_options* options) {
  const Communicator::CallGuard guard(communicator);
  // The size and the options are not in the signature. The heap compares them itself, so that a difference there is an
  // error that leaves the communicator working.
  const SetupCall call(communicator.backend(), {.kind = CallKind::heap_create});
  return std::make_unique<Heap>(communicator.backend(), communicator.monitor(), call.signature(), bytes, options);
}

template <class Compute>
anyccl_status give_pointer(const char* function, const anyccl_heap* heap, void** out, Compute compute) {
  return guarded([&] {
    *non_null(function, "out", out) = nullptr;
    *out = compute(unwrap_heap(function, heap));
  });
}

}  // namespace

anyccl_status anyccl_heap_create(anyccl_comm* comm, size_t bytes, const anyccl_heap_options* options,
                                 anyccl_heap** out) {
  return guarded([&] {
    *non_null("heap_create", "out", out) = nullptr;
    Group::check_closed("heap_create");
    *out = create_heap(unwrap("heap_create", comm), bytes, options).release();
  });
}

anyccl_status anyccl_heap_create_all(anyccl_comm* const* comms, int size, size_t bytes,
                                     const anyccl_heap_options* options, anyccl_heap** out) {
  return guarded([&] {
    if (size < 1) fail(ANYCCL_INVALID_ARGUMENT, "heap_create_all: `size` is ", size);
    std::fill_n(non_null("heap_create_all", "out", out), size, nullptr);
    Group::check_closed("heap_create_all");
    for (int i = 0; i < size; ++i) unwrap("heap_create_all", non_null("heap_create_all", "comms", comms)[i]);
    make_for_all_ranks(size, out,
                       [&](size_t i) { return create_heap(unwrap("heap_create_all", comms[i]), bytes, options); });
  });
}

anyccl_status anyccl_heap_destroy(anyccl_heap* heap) {
  return guarded([&] {
    // In a forked child, destroying the heap would release memory that the parent still uses.
    if (heap != nullptr && !static_cast<Heap*>(heap)->inherited()) delete static_cast<Heap*>(heap);
  });
}

anyccl_status anyccl_heap_alloc(anyccl_heap* heap, size_t bytes, void** out) {
  return give_pointer("heap_alloc", heap, out, [&](Heap& own) { return own.allocate(bytes); });
}

anyccl_status anyccl_heap_context(anyccl_heap* heap, void* stream, void** out) {
  return give_pointer("heap_context", heap, out, [&](Heap& own) { return own.context_for(stream); });
}

anyccl_status anyccl_heap_peer_pointer(const anyccl_heap* heap, const void* local, int peer, void** out) {
  return give_pointer("heap_peer_pointer", heap, out, [&](const Heap& own) { return own.peer_pointer(local, peer); });
}

anyccl_status anyccl_heap_get_facts(const anyccl_heap* heap, anyccl_heap_facts* facts) {
  return guarded([&] {
    anyccl_heap_facts known = unwrap_heap("heap_get_facts", heap).facts();
    const size_t room = non_null("heap_get_facts", "facts", facts)->struct_size;
    if (room < sizeof room) fail(ANYCCL_INVALID_ARGUMENT, "heap_get_facts: set facts->struct_size to sizeof(*facts)");
    known.struct_size = std::min(room, sizeof known);
    std::memcpy(facts, &known, known.struct_size);
  });
}

anyccl_status anyccl_heap_prepare_module(anyccl_heap* heap, void* module) {
  return guarded([&] {
    unwrap_heap("heap_prepare_module", heap).prepare_module(non_null("heap_prepare_module", "module", module));
  });
}

anyccl_status anyccl_heap_check_grid(const anyccl_heap* heap, void* function, size_t blocks, int threads,
                                     size_t shared_bytes) {
  return guarded([&] {
    unwrap_heap("heap_check_grid", heap)
        .check_grid(non_null("heap_check_grid", "function", function), blocks, threads, shared_bytes);
  });
}
