#include "base/reused.hpp"
#include "runtime/api/boundary.hpp"
#include "runtime/api/described_call.hpp"
#include "runtime/comm/group.hpp"

using namespace anyccl::runtime;

namespace {

// A refused call also fails the group that it was meant for.
template <class Action>
anyccl_status guarded_in_group(Action action) {
  return guarded([&] {
    try {
      action();
    } catch (const std::exception&) {
      if (Group::is_open()) Group::current().mark_failed(current_failure());
      throw;
    }
  });
}

anyccl_status submit(anyccl_comm* comm, const Call& call) {
  return guarded_in_group([&] { unwrap(traits(call.kind).name, comm).submit(call); });
}

void submit_with_norm(anyccl_comm* comm, Call call) {
  if (__builtin_mul_overflow(call.norm->rows, call.norm->columns, &call.count))
    fail(ANYCCL_INVALID_ARGUMENT, call.name(), ": the size overflows: ", call.norm->rows, " rows of ",
         call.norm->columns);
  unwrap(call.name(), comm).submit(call);
}

}  // namespace

anyccl_status anyccl_submit(anyccl_comm* comm, const anyccl_call* call) {
  return guarded_in_group([&] {
    const anyccl_call given = upgrade_call("submit", call);
    const Call plain = call_from(given);
    Communicator& communicator = unwrap(plain.name(), comm);
    if (!traits(plain.kind).uneven) return communicator.submit(plain);
    const anyccl::base::Reused<UnevenParts> parts;
    communicator.submit(with_parts_from(given, communicator, *parts));
  });
}

anyccl_status anyccl_all_reduce(anyccl_comm* comm, const void* in, void* out, size_t count, anyccl_dtype dtype,
                                anyccl_op op, void* stream) {
  return submit(
      comm,
      {.kind = ANYCCL_ALL_REDUCE, .in = in, .out = out, .count = count, .dtype = dtype, .op = op, .stream = stream});
}

anyccl_status anyccl_all_reduce_rms_norm(anyccl_comm* comm, const void* in, void* residual, const void* weight,
                                         void* out, size_t rows, size_t columns, float epsilon, anyccl_dtype dtype,
                                         void* stream) {
  return guarded_in_group([&] {
    const Norm norm{residual, weight, rows, columns, epsilon};
    submit_with_norm(
        comm, {.kind = ANYCCL_ALL_REDUCE, .in = in, .out = out, .dtype = dtype, .stream = stream, .norm = &norm});
  });
}

anyccl_status anyccl_all_reduce_rms_norm_fp8(anyccl_comm* comm, void* in, void* residual, const void* weight, void* out,
                                             void* quantized, float* scales, anyccl_scaling scaling, size_t rows,
                                             size_t columns, float epsilon, anyccl_dtype dtype, void* stream) {
  return guarded_in_group([&] {
    const Norm norm{residual, weight, rows, columns, epsilon, scaling, quantized, scales, out != nullptr};
    submit_with_norm(comm, {.kind = ANYCCL_ALL_REDUCE,
                            .in = in,
                            .out = out != nullptr ? out : in,
                            .dtype = dtype,
                            .stream = stream,
                            .norm = &norm});
  });
}

anyccl_status anyccl_reduce(anyccl_comm* comm, const void* in, void* out, size_t count, anyccl_dtype dtype,
                            anyccl_op op, int root, void* stream) {
  return submit(comm, {.kind = ANYCCL_REDUCE,
                       .in = in,
                       .out = out,
                       .count = count,
                       .dtype = dtype,
                       .op = op,
                       .root = root,
                       .stream = stream});
}

anyccl_status anyccl_reduce_scatter(anyccl_comm* comm, const void* in, void* out, size_t count, anyccl_dtype dtype,
                                    anyccl_op op, void* stream) {
  return submit(comm, {.kind = ANYCCL_REDUCE_SCATTER,
                       .in = in,
                       .out = out,
                       .count = count,
                       .dtype = dtype,
                       .op = op,
                       .stream = stream});
}

anyccl_status anyccl_reduce_scatter_v(anyccl_comm* comm, const void* in, void* out, const size_t* counts,
                                      anyccl_dtype dtype, anyccl_op op, void* stream) {
  return guarded_in_group([&] {
    unwrap("reduce_scatter_v", comm)
        .submit_uneven(
            {.kind = ANYCCL_REDUCE_SCATTER_V, .in = in, .out = out, .dtype = dtype, .op = op, .stream = stream}, counts,
            nullptr, nullptr, nullptr);
  });
}

anyccl_status anyccl_broadcast(anyccl_comm* comm, const void* in, void* out, size_t count, anyccl_dtype dtype, int root,
                               void* stream) {
  return submit(
      comm,
      {.kind = ANYCCL_BROADCAST, .in = in, .out = out, .count = count, .dtype = dtype, .root = root, .stream = stream});
}

anyccl_status anyccl_all_gather(anyccl_comm* comm, const void* in, void* out, size_t count, anyccl_dtype dtype,
                                void* stream) {
  return submit(comm,
                {.kind = ANYCCL_ALL_GATHER, .in = in, .out = out, .count = count, .dtype = dtype, .stream = stream});
}

anyccl_status anyccl_all_gather_v(anyccl_comm* comm, const void* in, void* out, const size_t* counts,
                                  const size_t* offsets, anyccl_dtype dtype, void* stream) {
  return guarded_in_group([&] {
    unwrap("all_gather_v", comm)
        .submit_uneven({.kind = ANYCCL_ALL_GATHER_V, .in = in, .out = out, .dtype = dtype, .stream = stream}, nullptr,
                       nullptr, counts, offsets);
  });
}

anyccl_status anyccl_gather(anyccl_comm* comm, const void* in, void* out, size_t count, anyccl_dtype dtype, int root,
                            void* stream) {
  return submit(
      comm,
      {.kind = ANYCCL_GATHER, .in = in, .out = out, .count = count, .dtype = dtype, .root = root, .stream = stream});
}

anyccl_status anyccl_scatter(anyccl_comm* comm, const void* in, void* out, size_t count, anyccl_dtype dtype, int root,
                             void* stream) {
  return submit(
      comm,
      {.kind = ANYCCL_SCATTER, .in = in, .out = out, .count = count, .dtype = dtype, .root = root, .stream = stream});
}

anyccl_status anyccl_all_to_all(anyccl_comm* comm, const void* in, void* out, size_t count, anyccl_dtype dtype,
                                void* stream) {
  return submit(comm,
                {.kind = ANYCCL_ALL_TO_ALL, .in = in, .out = out, .count = count, .dtype = dtype, .stream = stream});
}

anyccl_status anyccl_all_to_all_v(anyccl_comm* comm, const void* in, const size_t* send_counts,
                                  const size_t* send_offsets, void* out, const size_t* recv_counts,
                                  const size_t* recv_offsets, anyccl_dtype dtype, void* stream) {
  return guarded_in_group([&] {
    unwrap("all_to_all_v", comm)
        .submit_uneven({.kind = ANYCCL_ALL_TO_ALL_V, .in = in, .out = out, .dtype = dtype, .stream = stream},
                       send_counts, send_offsets, recv_counts, recv_offsets);
  });
}

anyccl_status anyccl_barrier(anyccl_comm* comm, void* stream) {
  return submit(comm, {.kind = ANYCCL_BARRIER, .stream = stream});
}

anyccl_status anyccl_send(anyccl_comm* comm, const void* in, size_t count, anyccl_dtype dtype, int peer, void* stream) {
  return submit(comm, {.kind = ANYCCL_SEND, .in = in, .count = count, .dtype = dtype, .peer = peer, .stream = stream});
}

anyccl_status anyccl_recv(anyccl_comm* comm, void* out, size_t count, anyccl_dtype dtype, int peer, void* stream) {
  return submit(comm,
                {.kind = ANYCCL_RECV, .out = out, .count = count, .dtype = dtype, .peer = peer, .stream = stream});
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
    if (!in_table(kCollectives, collective) || is_point_to_point(collective) || traits(collective).uneven) {
      fail(ANYCCL_INVALID_ARGUMENT, "run_all: it takes a collective with even counts; put other calls in a group");
    }
    if (size < 1) fail(ANYCCL_INVALID_ARGUMENT, "run_all: `size` is ", size);
    non_null("run_all", "comms", comms);
    Call call = without_unused_arguments({.kind = collective, .count = count, .dtype = dtype, .op = op, .root = root});
    for (int i = 0; i < size; ++i) {
      if (collective != ANYCCL_BARRIER) {
        call.in = non_null("run_all", "inputs", inputs)[i];
        call.out = non_null("run_all", "outputs", outputs)[i];
      }
      if (streams != nullptr) call.stream = streams[i];
      unwrap("run_all", comms[i]).submit(call);
    }
  });
  const anyccl_status ended = anyccl_group_end();
  return added != ANYCCL_OK ? added : ended;
}
