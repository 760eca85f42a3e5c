// The collectives, sends, receives and groups of NCCL and RCCL.
#include "drop_in/library/exported.hpp"

using namespace anyccl::drop_in;

namespace {

struct Data {
  const void* in;
  void* out;
  size_t count;
  int dtype;
  void* stream;
  int op = 0;
  int root = 0;
  int peer = 0;
};

anyccl_call describe(anyccl_collective collective, const Data& data) {
  anyccl_call call = ANYCCL_CALL_INIT;
  call.collective = collective;
  call.dtype = static_cast<anyccl_dtype>(data.dtype);
  call.op = static_cast<anyccl_op>(data.op);
  call.root = data.root;
  call.peer = data.peer;
  call.in = data.in;
  call.out = data.out;
  call.count = data.count;
  call.stream = data.stream;
  return call;
}

template <class ForwardCall>
[[gnu::always_inline]] inline int call_of(void* comm, const anyccl_call& call, const ForwardCall& forward,
                                          Extra extra = {}) {
  return exported(forward, [&](const Forward& erased) { return make_call(comm, call, extra, erased); });
}

// NCCL demands the same config on all ranks, so they all judge it alike.
Extra extra_of(const CallConfig* config) {
  if (config == nullptr) return {};
  if (config->size > sizeof(CallConfig)) return {"its config has fields that anyccl does not know"};
  if (config->size == sizeof(CallConfig) && config->launch_event != nullptr)
    return {"its config asks for an event at launch"};
  const bool is_default = config->size >= offsetof(CallConfig, launch_event) && config->extensions == nullptr &&
                          config->min_blocks == kUnset && config->max_blocks == kUnset &&
                          config->nvls_blocks == kUnset && config->cluster_size == kUnset &&
                          config->algorithms == nullptr && config->block_policy == kUnset;
  return is_default ? Extra{} : Extra{"its config tunes the library", true};
}

// A call without an extra may be put off, and by then its config may be gone. So it is made without the config.
template <class Plain, class Configured>
[[gnu::always_inline]] inline int configured_call_of(void* comm, const anyccl_call& call, const CallConfig* config,
                                                     const Plain& plain, const Configured& configured) {
  return exported(configured, [&](const Forward& with_config) {
    const Extra extra = extra_of(config);
    return make_call(comm, call, extra, extra.reason == nullptr && is_group_open() ? Forward(plain) : with_config);
  });
}

anyccl_call uneven(const Data& data, const size_t* send_counts, const size_t* recv_counts) {
  anyccl_call call = describe(ANYCCL_ALL_TO_ALL_V, data);
  call.send_counts = send_counts;
  call.recv_counts = recv_counts;
  return call;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming, bugprone-macro-parentheses)
#define ANYCCL_UNWRAP(...) __VA_ARGS__

// `parameters` are those between the type and the communicator, and `arguments` and `fields` pass them on.
#define ANYCCL_COLLECTIVE(name, collective, parameters, arguments, fields)                                        \
  ANYCCL_EXPORT int name(const void* in, void* out, size_t count, int dtype, ANYCCL_UNWRAP parameters void* comm, \
                         void* stream) {                                                                          \
    return call_of(comm, describe(collective, {in, out, count, dtype, stream, ANYCCL_UNWRAP fields}),             \
                   ANYCCL_FORWARD(name, in, out, count, dtype, ANYCCL_UNWRAP arguments comm, stream));            \
  }                                                                                                               \
  ANYCCL_EXPORT int name##Config(const void* in, void* out, size_t count, int dtype,                              \
                                 ANYCCL_UNWRAP parameters void* comm, void* stream, const CallConfig* config) {   \
    return configured_call_of(                                                                                    \
        comm, describe(collective, {in, out, count, dtype, stream, ANYCCL_UNWRAP fields}), config,                \
        ANYCCL_FORWARD(name, in, out, count, dtype, ANYCCL_UNWRAP arguments comm, stream),                        \
        ANYCCL_FORWARD(name##Config, in, out, count, dtype, ANYCCL_UNWRAP arguments comm, stream, config));       \
  }

ANYCCL_COLLECTIVE(ncclAllReduce, ANYCCL_ALL_REDUCE, (int op, ), (op, ), (op))
ANYCCL_COLLECTIVE(ncclReduce, ANYCCL_REDUCE, (int op, int root, ), (op, root, ), (op, root))
ANYCCL_COLLECTIVE(ncclReduceScatter, ANYCCL_REDUCE_SCATTER, (int op, ), (op, ), (op))
ANYCCL_COLLECTIVE(ncclBroadcast, ANYCCL_BROADCAST, (int root, ), (root, ), (0, root))
ANYCCL_COLLECTIVE(ncclAllGather, ANYCCL_ALL_GATHER, (), (), ())
ANYCCL_COLLECTIVE(ncclAlltoAll, ANYCCL_ALL_TO_ALL, (), (), ())
ANYCCL_COLLECTIVE(ncclGather, ANYCCL_GATHER, (int root, ), (root, ), (0, root))
ANYCCL_COLLECTIVE(ncclScatter, ANYCCL_SCATTER, (int root, ), (root, ), (0, root))

ANYCCL_EXPORT int ncclBcast(void* buffer, size_t count, int dtype, int root, void* comm, void* stream) {
  return call_of(comm, describe(ANYCCL_BROADCAST, {buffer, buffer, count, dtype, stream, 0, root}),
                 ANYCCL_FORWARD(ncclBcast, buffer, count, dtype, root, comm, stream));
}

ANYCCL_EXPORT int ncclSend(const void* in, size_t count, int dtype, int peer, void* comm, void* stream) {
  return call_of(comm, describe(ANYCCL_SEND, {in, nullptr, count, dtype, stream, 0, 0, peer}),
                 ANYCCL_FORWARD(ncclSend, in, count, dtype, peer, comm, stream));
}

ANYCCL_EXPORT int ncclRecv(void* out, size_t count, int dtype, int peer, void* comm, void* stream) {
  return call_of(comm, describe(ANYCCL_RECV, {nullptr, out, count, dtype, stream, 0, 0, peer}),
                 ANYCCL_FORWARD(ncclRecv, out, count, dtype, peer, comm, stream));
}

// Only RCCL has the next four.
ANYCCL_EXPORT int ncclAllToAll(const void* in, void* out, size_t count, int dtype, void* comm, void* stream) {
  return call_of(comm, describe(ANYCCL_ALL_TO_ALL, {in, out, count, dtype, stream}),
                 ANYCCL_FORWARD(ncclAllToAll, in, out, count, dtype, comm, stream));
}

#define ANYCCL_UNEVEN(name)                                                                                            \
  ANYCCL_EXPORT int name(const void* in, const size_t* send_counts, const size_t* send_offsets, void* out,             \
                         const size_t* recv_counts, const size_t* recv_offsets, int dtype, void* comm, void* stream) { \
    return call_of(                                                                                                    \
        comm, uneven({in, out, 0, dtype, stream}, send_counts, recv_counts),                                           \
        ANYCCL_FORWARD(name, in, send_counts, send_offsets, out, recv_counts, recv_offsets, dtype, comm, stream),      \
        {"it is one of RCCL's own collectives"});                                                                      \
  }

ANYCCL_UNEVEN(ncclAllToAllv)
ANYCCL_UNEVEN(ncclAlltoAllv)

ANYCCL_EXPORT int ncclAllReduceWithBias(const void* in, void* out, size_t count, int dtype, int op, void* comm,
                                        void* stream, const void* bias) {
  return call_of(comm, describe(ANYCCL_ALL_REDUCE, {in, out, count, dtype, stream, op}),
                 ANYCCL_FORWARD(ncclAllReduceWithBias, in, out, count, dtype, op, comm, stream, bias),
                 {"it adds a bias"});
}

ANYCCL_EXPORT int ncclGroupStart() {
  return exported(ANYCCL_FORWARD(ncclGroupStart), [](const Forward&) { return start_group(); });
}

ANYCCL_EXPORT int ncclGroupEnd() {
  return exported(ANYCCL_FORWARD(ncclGroupEnd), [](const Forward&) { return end_group(); });
}

ANYCCL_EXPORT int ncclGroupSimulateEnd(void* estimate) {
  return exported(ANYCCL_FORWARD(ncclGroupSimulateEnd, estimate), end_simulated_group);
}
// NOLINTEND(readability-identifier-naming, bugprone-macro-parentheses)
