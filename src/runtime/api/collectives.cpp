#include "runtime/api/boundary.hpp"
#include "runtime/comm/group.hpp"

using namespace anyccl::runtime;

namespace {

// A refused call spoils the group that it was meant for.
template <class Action>
anyccl_status guarded_in_group(Action action) {
  return guarded([&] {
    try {
      action();
    } catch (const std::exception&) {
      if (Group::is_open()) Group::current().spoil(current_failure());
      throw;
    }
  });
}

anyccl_status submit(anyccl_comm* comm, const Call& call) {
  return guarded_in_group([&] { unwrap(traits(call.kind).name, comm).submit(call); });
}

}  // namespace

anyccl_status anyccl_all_reduce(anyccl_comm* comm, const void* in, void* out, size_t count, anyccl_dtype dtype,
                                anyccl_op op, void* stream) {
  return submit(comm, {ANYCCL_ALL_REDUCE, in, out, count, dtype, op, 0, stream});
}

anyccl_status anyccl_all_reduce_rms_norm(anyccl_comm* comm, const void* in, void* residual, const void* weight,
                                         void* out, size_t rows, size_t columns, float epsilon, anyccl_dtype dtype,
                                         void* stream) {
  return guarded_in_group([&] {
    const Norm norm{residual, weight, rows, columns, epsilon};
    Call call{.kind = ANYCCL_ALL_REDUCE, .in = in, .out = out, .dtype = dtype, .stream = stream, .norm = &norm};
    if (__builtin_mul_overflow(rows, columns, &call.count))
      fail(ANYCCL_INVALID_ARGUMENT, call.name(), ": the size overflows: ", rows, " rows of ", columns);
    unwrap(call.name(), comm).submit(call);
  });
}

anyccl_status anyccl_reduce(anyccl_comm* comm, const void* in, void* out, size_t count, anyccl_dtype dtype,
                            anyccl_op op, int root, void* stream) {
  return submit(comm, {ANYCCL_REDUCE, in, out, count, dtype, op, root, stream});
}

anyccl_status anyccl_reduce_scatter(anyccl_comm* comm, const void* in, void* out, size_t count, anyccl_dtype dtype,
                                    anyccl_op op, void* stream) {
  return submit(comm, {ANYCCL_REDUCE_SCATTER, in, out, count, dtype, op, 0, stream});
}

anyccl_status anyccl_broadcast(anyccl_comm* comm, const void* in, void* out, size_t count, anyccl_dtype dtype, int root,
                               void* stream) {
  return submit(comm, {ANYCCL_BROADCAST, in, out, count, dtype, ANYCCL_SUM, root, stream});
}

anyccl_status anyccl_all_gather(anyccl_comm* comm, const void* in, void* out, size_t count, anyccl_dtype dtype,
                                void* stream) {
  return submit(comm, {ANYCCL_ALL_GATHER, in, out, count, dtype, ANYCCL_SUM, 0, stream});
}

anyccl_status anyccl_all_gather_v(anyccl_comm* comm, const void* in, void* out, const size_t* counts,
                                  const size_t* offsets, anyccl_dtype dtype, void* stream) {
  return guarded_in_group([&] {
    unwrap("all_gather_v", comm)
        .submit_uneven({ANYCCL_ALL_GATHER_V, in, out, 0, dtype, ANYCCL_SUM, 0, stream}, nullptr, nullptr, counts,
                       offsets);
  });
}

anyccl_status anyccl_gather(anyccl_comm* comm, const void* in, void* out, size_t count, anyccl_dtype dtype, int root,
                            void* stream) {
  return submit(comm, {ANYCCL_GATHER, in, out, count, dtype, ANYCCL_SUM, root, stream});
}

anyccl_status anyccl_scatter(anyccl_comm* comm, const void* in, void* out, size_t count, anyccl_dtype dtype, int root,
                             void* stream) {
  return submit(comm, {ANYCCL_SCATTER, in, out, count, dtype, ANYCCL_SUM, root, stream});
}

anyccl_status anyccl_all_to_all(anyccl_comm* comm, const void* in, void* out, size_t count, anyccl_dtype dtype,
                                void* stream) {
  return submit(comm, {ANYCCL_ALL_TO_ALL, in, out, count, dtype, ANYCCL_SUM, 0, stream});
}

anyccl_status anyccl_all_to_all_v(anyccl_comm* comm, const void* in, const size_t* send_counts,
                                  const size_t* send_offsets, void* out, const size_t* recv_counts,
                                  const size_t* recv_offsets, anyccl_dtype dtype, void* stream) {
  return guarded_in_group([&] {
    unwrap("all_to_all_v", comm)
        .submit_uneven({ANYCCL_ALL_TO_ALL_V, in, out, 0, dtype, ANYCCL_SUM, 0, stream}, send_counts, send_offsets,
                       recv_counts, recv_offsets);
  });
}

anyccl_status anyccl_barrier(anyccl_comm* comm, void* stream) {
  return submit(comm, {.kind = ANYCCL_BARRIER, .stream = stream});
}

anyccl_status anyccl_send(anyccl_comm* comm, const void* in, size_t count, anyccl_dtype dtype, int peer, void* stream) {
  return submit(comm, {ANYCCL_SEND, in, nullptr, count, dtype, ANYCCL_SUM, peer, stream});
}

anyccl_status anyccl_recv(anyccl_comm* comm, void* out, size_t count, anyccl_dtype dtype, int peer, void* stream) {
  return submit(comm, {ANYCCL_RECV, nullptr, out, count, dtype, ANYCCL_SUM, peer, stream});
}

anyccl_status anyccl_group_start() {
  Group::start();
  return ANYCCL_OK;
}

anyccl_status anyccl_group_end() {
  return guarded([] { Group::current().end(); });
}

anyccl_status anyccl_group_cancel() {
  return guarded([] { Group::current().cancel(); });
}

anyccl_status anyccl_run_all(anyccl_comm* const* comms, int size, anyccl_collective collective,
                             const void* const* inputs, void* const* outputs, size_t count, anyccl_dtype dtype,
                             anyccl_op op, int root, void* const* streams) {
  Group::start();
  const anyccl_status added = guarded_in_group([&] {
    if (!in_table(kCollectives, collective) || is_transfer(collective) || is_uneven(collective)) {
      fail(ANYCCL_INVALID_ARGUMENT, "run_all: it takes a collective with even counts; put other calls in a group");
    }
    if (size < 1) fail(ANYCCL_INVALID_ARGUMENT, "run_all: `size` is ", size);
    non_null("run_all", "comms", comms);
    for (int i = 0; i < size; ++i) {
      Call call{.kind = collective, .stream = streams != nullptr ? streams[i] : nullptr};
      if (collective != ANYCCL_BARRIER) {
        call.in = non_null("run_all", "inputs", inputs)[i];
        call.out = non_null("run_all", "outputs", outputs)[i];
        call.count = count;
        call.dtype = dtype;
      }
      if (traits(collective).reduces) call.op = op;
      if (traits(collective).rooted) call.root = root;
      unwrap("run_all", comms[i]).submit(call);
    }
  });
  const anyccl_status ended = anyccl_group_end();
  return added != ANYCCL_OK ? added : ended;
}
