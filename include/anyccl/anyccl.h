/* anyccl: collectives through one API on NCCL, RCCL and CPUs. docs/api.md is the guide to this header.
 *
 * Counts and offsets are in elements. A GPU communicator queues a call on `stream`; a host communicator ignores
 * `stream` and finishes before it returns, or when the group ends. One thread at a time may use a communicator,
 * apart from anyccl_comm_abort and the calls that take it as const. Enum values never change. */
#ifndef ANYCCL_ANYCCL_H_
#define ANYCCL_ANYCCL_H_

/* NOLINTBEGIN(modernize-*, readability-identifier-naming): this header is C. */
#include <stddef.h>

#define ANYCCL_API __attribute__((visibility("default")))

#ifdef __cplusplus
#define ANYCCL_ENUM(name) enum name : int
extern "C" {
#else
#define ANYCCL_ENUM(name) enum name
#endif

typedef struct anyccl_comm anyccl_comm;
typedef struct anyccl_graph anyccl_graph;
typedef struct anyccl_heap anyccl_heap;
typedef struct anyccl_mailbox anyccl_mailbox;

/* clang-format off */
typedef ANYCCL_ENUM(anyccl_status) {
  ANYCCL_OK = 0,
  ANYCCL_INVALID_ARGUMENT = 1, /* Nothing was done; the communicator still works. */
  ANYCCL_UNAVAILABLE = 2,      /* A library, driver or device is missing. */
  ANYCCL_MISMATCH = 3,         /* Ranks made different calls. */
  ANYCCL_PEER_LOST = 4,        /* A rank that this one needs has exited or left. */
  ANYCCL_TIMEOUT = 5,          /* A rank did not arrive before the deadline. */
  ANYCCL_ABORTED = 6,          /* A rank aborted the communicator, or was interrupted. */
  ANYCCL_UNSUPPORTED = 7,      /* This back end lacks the type or feature. Nothing was done. */
  ANYCCL_OUT_OF_MEMORY = 8,
  ANYCCL_SYSTEM_ERROR = 9      /* The operating system, a driver or a vendor library failed. */
} anyccl_status;

typedef ANYCCL_ENUM(anyccl_dtype) {
  ANYCCL_I8 = 0,
  ANYCCL_U8 = 1,
  ANYCCL_I32 = 2,
  ANYCCL_U32 = 3,
  ANYCCL_I64 = 4,
  ANYCCL_U64 = 5,
  ANYCCL_F16 = 6,
  ANYCCL_F32 = 7,
  ANYCCL_F64 = 8,
  ANYCCL_BF16 = 9,
  ANYCCL_F8E4M3 = 10, /* OCP: no infinity, largest value 448. */
  ANYCCL_F8E5M2 = 11  /* OCP: largest finite value 57344. */
} anyccl_dtype;

typedef ANYCCL_ENUM(anyccl_op) {
  ANYCCL_SUM = 0,
  ANYCCL_PROD = 1,
  ANYCCL_MAX = 2,
  ANYCCL_MIN = 3,
  ANYCCL_AVG = 4
} anyccl_op;

typedef ANYCCL_ENUM(anyccl_collective) {
  ANYCCL_ALL_REDUCE = 0,
  ANYCCL_ALL_GATHER = 1,
  ANYCCL_REDUCE_SCATTER = 2,
  ANYCCL_BROADCAST = 3,
  ANYCCL_REDUCE = 4,
  ANYCCL_GATHER = 5,
  ANYCCL_SCATTER = 6,
  ANYCCL_ALL_TO_ALL = 7,
  ANYCCL_BARRIER = 8,
  ANYCCL_SEND = 9,
  ANYCCL_RECV = 10,
  ANYCCL_ALL_GATHER_V = 11,
  ANYCCL_ALL_TO_ALL_V = 12
} anyccl_collective;
/* clang-format on */

/* ---- Errors and names ---- */

/* The message of this thread's last failure. Valid until its next one; never NULL. */
ANYCCL_API const char* anyccl_last_error(void);
/* The ranks which that failure blames. Writes at most `capacity` and returns how many there are. */
ANYCCL_API int anyccl_last_error_ranks(int* ranks, int capacity);

ANYCCL_API const char* anyccl_version(void);
/* These return NULL (or 0) for a value that this version does not know. */
ANYCCL_API const char* anyccl_status_name(anyccl_status status);
ANYCCL_API const char* anyccl_dtype_name(anyccl_dtype dtype);
ANYCCL_API const char* anyccl_op_name(anyccl_op op);
ANYCCL_API const char* anyccl_collective_name(anyccl_collective collective);
ANYCCL_API size_t anyccl_dtype_size(anyccl_dtype dtype);

/* ---- What this machine can do ---- */

/* 1 or 0; after 0, anyccl_last_error says why. `backend` is one of anyccl_options.backend, or "nccl" or "rccl" for
 * one vendor. Asking about a GPU back end starts its driver, which a process forked afterwards cannot use. */
ANYCCL_API int anyccl_backend_available(const char* backend);
/* `dtype` and `op` count only where the collective takes them. */
ANYCCL_API int anyccl_collective_available(const char* backend, anyccl_collective collective, anyccl_dtype dtype,
                                           anyccl_op op);
/* JSON: the GPUs, libraries and launcher that were found, and why others were not. Valid until this thread's next
 * call of it; NULL on failure. */
ANYCCL_API const char* anyccl_machine_report(void);

/* JSON: the communicators in this user's other processes, with each rank's recent calls. Valid as above. */
ANYCCL_API const char* anyccl_jobs_report(void);

/* This process's place, as its launcher gives it. Without a launcher `size` is 0. Unknown values are -1, and any
 * pointer may be NULL. */
ANYCCL_API anyccl_status anyccl_launcher_place(int* rank, int* size, int* local_rank, int* local_size);

/* ---- Communicators ---- */

/* Start from ANYCCL_OPTIONS_INIT. A field that is 0 or NULL takes its default. */
typedef struct anyccl_options {
  size_t struct_size;  /* sizeof(anyccl_options), so that the struct can grow. */
  const char* device;  /* "cpu" (default), "cuda:N", "hip:N"; "gpu", "cuda" or "hip" for this rank's GPU. */
  const char* backend; /* "shm", "mpi", "vendor", "direct" or "hybrid". Default: ANYCCL_BACKEND, else chosen. */
  int rank;            /* Read only when `size` is set. */
  int size;            /* 0: rank and size come from the launcher. */
  const char* id;      /* Any text that the ranks of this communicator, and no others, share. */
  double timeout;      /* Seconds that a call may wait for a peer. Default: ANYCCL_TIMEOUT, else 600. */
  int deterministic;   /* Reduce only in ways that give the bits which docs/numerics.md specifies. */
  int host_memory;     /* Drive `library` on host buffers, with no GPU driver. */
  const char* library; /* A library with NCCL's ABI. Default: search for one. */
  void* nccl_comm;     /* An ncclComm_t to adopt. It stays the caller's, and must outlive the communicator. */
  /* Asked about every 100 ms while a call waits. An answer other than 0 aborts the communicator. */
  int (*interrupted)(void* context);
  void* interrupted_context;
  /* Ways for ranks on several hosts to meet; docs/hosts.md compares them. */
  const void* mpi_comm;       /* Points to an MPI_Comm, which then gives rank and size. anyccl uses a duplicate. */
  const char* rendezvous_dir; /* A folder that all hosts see. Default: ANYCCL_RENDEZVOUS_DIR. */
  /* Gathers `bytes` from each rank into `all`, in rank order, and returns 0. Called once, during creation. */
  int (*all_gather)(void* context, const void* mine, void* all, size_t bytes);
  void* all_gather_context;
} anyccl_options;

/* clang-format off */
#ifdef __cplusplus
#define ANYCCL_OPTIONS_INIT [] { anyccl_options o{}; o.struct_size = sizeof o; return o; }()
#else
#define ANYCCL_OPTIONS_INIT {.struct_size = sizeof(anyccl_options)}
#endif
/* clang-format on */

#define ANYCCL_ID_BYTES 33
/* Writes a random string for anyccl_options.id. */
ANYCCL_API anyccl_status anyccl_unique_id(char id[ANYCCL_ID_BYTES]);
/* Writes a string that is the same in all processes that can share memory with this one, and in no others. */
ANYCCL_API anyccl_status anyccl_host_id(char id[ANYCCL_ID_BYTES]);

/* Returns when all ranks have called it. NULL options: host memory, and ranks from the launcher. */
ANYCCL_API anyccl_status anyccl_comm_create(const anyccl_options* options, anyccl_comm** out);
/* Creates all `size` ranks in this process. `devices` has one name for each, or is NULL for options->device. */
ANYCCL_API anyccl_status anyccl_comm_create_all(const anyccl_options* options, int size, const char* const* devices,
                                                anyccl_comm** out);

#define ANYCCL_NO_COLOR (-1)
/* Collective. Ranks of one colour form a communicator, ordered by key and then by rank. ANYCCL_NO_COLOR gives NULL. */
ANYCCL_API anyccl_status anyccl_comm_split(anyccl_comm* comm, int color, int key, anyccl_comm** out);
/* The same, for one thread that drives all ranks. */
ANYCCL_API anyccl_status anyccl_comm_split_all(anyccl_comm* const* comms, int size, const int* colors, const int* keys,
                                               anyccl_comm** out);
/* Called by the ranks that go on, usually after a fault; they keep their order. All pass the same `excluded` ranks.
 * With none, they agree by themselves on who is left, which works within one host. `comm` must still be destroyed. */
ANYCCL_API anyccl_status anyccl_comm_shrink(anyccl_comm* comm, const int* excluded, int count, anyccl_comm** out);
/* Fails every waiting and later call, on all ranks. Safe from any thread; the communicator must still be destroyed. */
ANYCCL_API anyccl_status anyccl_comm_abort(anyccl_comm* comm);
/* Changes this rank's deadline, also for a call that is waiting. 0 gives the default. Safe from any thread. */
ANYCCL_API anyccl_status anyccl_comm_set_timeout(anyccl_comm* comm, double seconds);
/* Does not wait for other ranks. NULL is allowed. */
ANYCCL_API anyccl_status anyccl_comm_destroy(anyccl_comm* comm);

/* -1 (or NULL) for a null communicator. */
ANYCCL_API int anyccl_comm_rank(const anyccl_comm* comm);
ANYCCL_API int anyccl_comm_size(const anyccl_comm* comm);
ANYCCL_API const char* anyccl_comm_backend(const anyccl_comm* comm);
ANYCCL_API const char* anyccl_comm_device(const anyccl_comm* comm);
/* One line for people, such as "NCCL 2.28.9 (/usr/lib/libnccl.so.2) on NVIDIA H100". */
ANYCCL_API const char* anyccl_comm_description(const anyccl_comm* comm);
/* ANYCCL_OK, or the fault that has ended this communicator. Does not wait. */
ANYCCL_API anyccl_status anyccl_comm_status(const anyccl_comm* comm);
/* Collective, on the "hybrid" back end. Times `direct` against `vendor` up to `max_bytes` (0: 64 MiB), and stores
 * where each is faster, for this communicator and for later ones like it. `report` may be NULL; it gets JSON that is
 * valid until this thread's next call. */
ANYCCL_API anyccl_status anyccl_comm_tune(anyccl_comm* comm, size_t max_bytes, const char** report);

/* ---- Collectives ----
 * Buffers may overlap only in the way that each comment gives. */

/* In place: in == out. */
ANYCCL_API anyccl_status anyccl_all_reduce(anyccl_comm* comm, const void* in, void* out, size_t count,
                                           anyccl_dtype dtype, anyccl_op op, void* stream);
/* For each of `rows` rows of float32, float16 or bfloat16, in one kernel where the back end has one:
 *   residual += the sum of `in` over all ranks;  out = residual / sqrt(mean(residual^2) + epsilon) * weight.
 * `weight` holds `columns` elements. In place: in == out. */
ANYCCL_API anyccl_status anyccl_all_reduce_rms_norm(anyccl_comm* comm, const void* in, void* residual,
                                                    const void* weight, void* out, size_t rows, size_t columns,
                                                    float epsilon, anyccl_dtype dtype, void* stream);
/* `out` is ignored off the root. In place: in == out. */
ANYCCL_API anyccl_status anyccl_reduce(anyccl_comm* comm, const void* in, void* out, size_t count, anyccl_dtype dtype,
                                       anyccl_op op, int root, void* stream);
/* `in` holds size * count elements. In place: out == in + rank * count. */
ANYCCL_API anyccl_status anyccl_reduce_scatter(anyccl_comm* comm, const void* in, void* out, size_t count,
                                               anyccl_dtype dtype, anyccl_op op, void* stream);
/* `in` is ignored off the root. In place: in == out. */
ANYCCL_API anyccl_status anyccl_broadcast(anyccl_comm* comm, const void* in, void* out, size_t count,
                                          anyccl_dtype dtype, int root, void* stream);
/* `out` holds size * count elements. In place: in == out + rank * count. */
ANYCCL_API anyccl_status anyccl_all_gather(anyccl_comm* comm, const void* in, void* out, size_t count,
                                           anyccl_dtype dtype, void* stream);
/* Rank r gives counts[r] elements, which land at offsets[r] (NULL: back to back). In place: in == out + offsets[rank].
 */
ANYCCL_API anyccl_status anyccl_all_gather_v(anyccl_comm* comm, const void* in, void* out, const size_t* counts,
                                             const size_t* offsets, anyccl_dtype dtype, void* stream);
/* `out` holds size * count elements, and is ignored off the root. In place: in == out + root * count. */
ANYCCL_API anyccl_status anyccl_gather(anyccl_comm* comm, const void* in, void* out, size_t count, anyccl_dtype dtype,
                                       int root, void* stream);
/* `in` holds size * count elements, and is ignored off the root. In place: out == in + root * count. */
ANYCCL_API anyccl_status anyccl_scatter(anyccl_comm* comm, const void* in, void* out, size_t count, anyccl_dtype dtype,
                                        int root, void* stream);
/* Both buffers hold size * count elements. Never in place. */
ANYCCL_API anyccl_status anyccl_all_to_all(anyccl_comm* comm, const void* in, void* out, size_t count,
                                           anyccl_dtype dtype, void* stream);
/* One count and offset for each peer (NULL offsets: back to back). Never in place. */
ANYCCL_API anyccl_status anyccl_all_to_all_v(anyccl_comm* comm, const void* in, const size_t* send_counts,
                                             const size_t* send_offsets, void* out, const size_t* recv_counts,
                                             const size_t* recv_offsets, anyccl_dtype dtype, void* stream);
ANYCCL_API anyccl_status anyccl_barrier(anyccl_comm* comm, void* stream);

/* Messages between two ranks arrive in order. A send may wait for its receive, so put an exchange in a group. */
ANYCCL_API anyccl_status anyccl_send(anyccl_comm* comm, const void* in, size_t count, anyccl_dtype dtype, int peer,
                                     void* stream);
ANYCCL_API anyccl_status anyccl_recv(anyccl_comm* comm, void* out, size_t count, anyccl_dtype dtype, int peer,
                                     void* stream);

/* Any call above except anyccl_all_reduce_rms_norm, as data. Start from ANYCCL_CALL_INIT. */
typedef struct anyccl_call {
  size_t struct_size; /* sizeof(anyccl_call), so that the struct can grow. */
  anyccl_collective collective;
  anyccl_dtype dtype;
  anyccl_op op;
  int root;
  int peer; /* The other end of a send or a receive. */
  const void* in;
  void* out;
  size_t count;
  /* The lists of the calls with uneven counts. Those of anyccl_all_gather_v go in recv_counts and recv_offsets. */
  const size_t* send_counts;
  const size_t* send_offsets;
  const size_t* recv_counts;
  const size_t* recv_offsets;
  void* stream;
} anyccl_call;

/* clang-format off */
#ifdef __cplusplus
#define ANYCCL_CALL_INIT [] { anyccl_call c{}; c.struct_size = sizeof c; return c; }()
#else
#define ANYCCL_CALL_INIT {.struct_size = sizeof(anyccl_call)}
#endif
/* clang-format on */

/* Does exactly what the function that `call->collective` names would do with these arguments, under the same contract.
 * It is for bindings and benchmarks, which choose the collective at run time. Fields that the collective does not take
 * are ignored, and the struct may be reused as soon as this returns. It also returns ANYCCL_INVALID_ARGUMENT for an
 * unknown collective, and ANYCCL_UNSUPPORTED if a field is set that only a newer library knows. */
ANYCCL_API anyccl_status anyccl_submit(anyccl_comm* comm, const anyccl_call* call);

/* Calls between start and end progress together, on any number of communicators. Groups belong to a thread and nest;
 * the outermost end runs them. If one call was refused, none runs and the end returns that error. */
ANYCCL_API anyccl_status anyccl_group_start(void);
ANYCCL_API anyccl_status anyccl_group_end(void);
/* Ends a group, and the ones around it when they end, without running their calls. */
ANYCCL_API anyccl_status anyccl_group_cancel(void);

/* One collective with even counts, on all ranks that this thread drives. Entry i of each list belongs to comms[i].
 * Arguments that the collective does not take are ignored, and `streams` may be NULL. */
ANYCCL_API anyccl_status anyccl_run_all(anyccl_comm* const* comms, int size, anyccl_collective collective,
                                        const void* const* inputs, void* const* outputs, size_t count,
                                        anyccl_dtype dtype, anyccl_op op, int root, void* const* streams);

/* ---- Mailboxes: tagged messages that finish in the background, between CPU ranks of one host ----
 * Any thread may use a mailbox at any time. Its messages and faults are its own, apart from its communicator's. */

#define ANYCCL_ANY_RANK (-1)
typedef unsigned long long anyccl_ticket;

/* Collective. The mailbox has the ranks of `comm`, and may outlive it. */
ANYCCL_API anyccl_status anyccl_mailbox_create(anyccl_comm* comm, anyccl_mailbox** out);
/* These return at once. The buffer is in use until the ticket has been waited for, or the mailbox destroyed. A receive
 * takes the oldest message with its tag from `peer`, which may be ANYCCL_ANY_RANK. */
ANYCCL_API anyccl_status anyccl_mailbox_send(anyccl_mailbox* mailbox, const void* in, size_t count, anyccl_dtype dtype,
                                             int peer, int tag, anyccl_ticket* ticket);
ANYCCL_API anyccl_status anyccl_mailbox_recv(anyccl_mailbox* mailbox, void* out, size_t count, anyccl_dtype dtype,
                                             int peer, int tag, anyccl_ticket* ticket);
/* Whether waiting would return at once, with success or a fault. */
ANYCCL_API anyccl_status anyccl_mailbox_test(anyccl_mailbox* mailbox, anyccl_ticket ticket, int* done);
/* Once for each ticket. The deadline runs only in here. `peer` gets the rank at the other end, and may be NULL. */
ANYCCL_API anyccl_status anyccl_mailbox_wait(anyccl_mailbox* mailbox, anyccl_ticket ticket, int* peer);
/* As for a communicator. Destroying a mailbox that has an unfinished send aborts it first. */
ANYCCL_API anyccl_status anyccl_mailbox_set_timeout(anyccl_mailbox* mailbox, double seconds);
ANYCCL_API anyccl_status anyccl_mailbox_abort(anyccl_mailbox* mailbox);
ANYCCL_API anyccl_status anyccl_mailbox_destroy(anyccl_mailbox* mailbox);

/* ---- Symmetric heaps: memory that the kernels of other ranks reach, through anyccl/device.hpp ---- */

/* Start from ANYCCL_HEAP_OPTIONS_INIT. A field that is 0 or NULL takes its default. All ranks give the same. */
typedef struct anyccl_heap_options {
  size_t struct_size;
  const char* provider; /* "host", "ipc", "nccl" or "nvshmem". Default: host on CPUs; ipc; nvshmem across hosts. */
  int signals;          /* How many of each a stream has. Default: 1024. */
  int barriers;         /* Default: 1024. */
  int streams;          /* How many streams may use the heap. Default: 8. */
  int force_network;    /* For tests of nvshmem: treat every peer as out of reach of loads and stores. */
} anyccl_heap_options;

/* clang-format off */
#ifdef __cplusplus
#define ANYCCL_HEAP_OPTIONS_INIT [] { anyccl_heap_options o{}; o.struct_size = sizeof o; return o; }()
#else
#define ANYCCL_HEAP_OPTIONS_INIT {.struct_size = sizeof(anyccl_heap_options)}
#endif
/* clang-format on */

/* Collective. `bytes` is what anyccl_heap_alloc can hand out. `options` may be NULL. */
ANYCCL_API anyccl_status anyccl_heap_create(anyccl_comm* comm, size_t bytes, const anyccl_heap_options* options,
                                            anyccl_heap** out);
/* The same, for one thread that drives all ranks. */
ANYCCL_API anyccl_status anyccl_heap_create_all(anyccl_comm* const* comms, int size, size_t bytes,
                                                const anyccl_heap_options* options, anyccl_heap** out);
/* Not collective. Like cudaFree, it waits for the GPU. A heap that outlives its communicator is plain memory, and its
 * kernels' waits fail. */
ANYCCL_API anyccl_status anyccl_heap_destroy(anyccl_heap* heap);

/* Zeroed memory, aligned to 256 bytes, that lasts as long as the heap. All ranks ask for the same sizes in the same
 * order. It does not wait for them. */
ANYCCL_API anyccl_status anyccl_heap_alloc(anyccl_heap* heap, size_t bytes, void** out);
/* What kernels on `stream` pass to anyccl::device::Heap. Each stream has signals and barriers of its own; they pair up
 * between ranks in the order in which the streams are first named here. Safe during a capture. */
ANYCCL_API anyccl_status anyccl_heap_context(anyccl_heap* heap, void* stream, void** out);
/* The same place in `peer`'s heap; NULL if loads and stores do not reach it. */
ANYCCL_API anyccl_status anyccl_heap_peer_pointer(const anyccl_heap* heap, const void* local, int peer, void** out);

typedef struct anyccl_heap_facts {
  size_t struct_size; /* Set by the caller. */
  const char* provider;
  const char* library; /* The path of NCCL or NVSHMEM; else empty. */
  size_t bytes;
  size_t used;
  int signals;
  int barriers;
  int lsa_first; /* The load/store team. */
  int lsa_size;
  int has_multicast;
  int needs_network; /* Some peer is reached only through NVSHMEM's device functions. */
} anyccl_heap_facts;
ANYCCL_API anyccl_status anyccl_heap_get_facts(const anyccl_heap* heap, anyccl_heap_facts* facts);

/* Once for each CUmodule that links NVSHMEM's device functions, before its first launch. It waits for the GPU. With
 * other providers it does nothing. */
ANYCCL_API anyccl_status anyccl_heap_prepare_module(anyccl_heap* heap, void* module);
/* Fails unless that many blocks of a CUfunction or hipFunction_t fit on the GPU at once, beside as many of each other
 * rank that shares it from this process. Blocks that wait for each other hang otherwise. */
ANYCCL_API anyccl_status anyccl_heap_check_grid(const anyccl_heap* heap, void* function, size_t blocks, int threads,
                                                size_t shared_bytes);

/* ---- Memory and streams, the same on every back end ---- */

/* Memory on the communicator's device that peers reach in the fastest way. Not collective. It may outlive `comm`. */
ANYCCL_API anyccl_status anyccl_alloc(anyccl_comm* comm, size_t bytes, void** out);
ANYCCL_API anyccl_status anyccl_free(void* buffer);
/* Offers the caller's own buffer for zero-copy transfers, where the library can use that. Deregister before freeing. */
ANYCCL_API anyccl_status anyccl_register(anyccl_comm* comm, void* buffer, size_t bytes);
ANYCCL_API anyccl_status anyccl_deregister(anyccl_comm* comm, void* buffer);
/* Between host and device memory in any direction, in stream order. It is never part of a group. */
ANYCCL_API anyccl_status anyccl_copy(anyccl_comm* comm, void* to, const void* from, size_t bytes, void* stream);

/* A cudaStream_t or hipStream_t; NULL on the host. */
ANYCCL_API anyccl_status anyccl_stream_create(anyccl_comm* comm, void** out);
ANYCCL_API anyccl_status anyccl_stream_destroy(anyccl_comm* comm, void* stream);
/* Waits for the stream under the deadline, and reports faults of queued calls. */
ANYCCL_API anyccl_status anyccl_wait(anyccl_comm* comm, void* stream);

/* GPU graphs without a vendor's header; the vendor's own capture works too. Destroy graphs before communicators. */
ANYCCL_API anyccl_status anyccl_graph_begin(anyccl_comm* comm, void* stream);
ANYCCL_API anyccl_status anyccl_graph_end(anyccl_comm* comm, void* stream, anyccl_graph** out);
ANYCCL_API anyccl_status anyccl_graph_launch(anyccl_graph* graph, void* stream);
ANYCCL_API anyccl_status anyccl_graph_destroy(anyccl_graph* graph);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*, readability-identifier-naming) */

#endif
