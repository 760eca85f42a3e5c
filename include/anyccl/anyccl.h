/* anyccl: collectives through one API on NCCL, RCCL and CPUs. docs/api.md is the guide to this header.
 *
 * These rules hold for every function, unless its own comment says otherwise.
 *
 * Statuses. A function that fails leaves a message for anyccl_last_error. A function that creates an object sets *out
 * to NULL when it fails.
 * - ANYCCL_INVALID_ARGUMENT and ANYCCL_UNSUPPORTED mean that the call was refused. Nothing was done, and the
 *   communicator still works. A NULL handle or result pointer is refused in this way.
 * - ANYCCL_MISMATCH, ANYCCL_PEER_LOST, ANYCCL_TIMEOUT and ANYCCL_ABORTED are faults. A fault ends the communicator on
 *   all ranks: the outputs of unfinished calls are undefined, and every later collective fails at once with the same
 *   status. The caller may shrink the communicator, and must still destroy it. docs/faults.md has the details.
 * - ANYCCL_OUT_OF_MEMORY and ANYCCL_SYSTEM_ERROR can come from any call that needs the system, a driver or a vendor's
 *   library. anyccl_comm_status tells whether such a failure has also ended the communicator.
 *
 * Blocking. A function that is marked "Collective" must be called by every rank of the communicator, in the same order
 * among its other collective calls. Only those functions, and those that send, receive, wait or end a group, ever wait
 * for another rank. They give up at the communicator's deadline: after anyccl_options.timeout without progress.
 *
 * Streams. A `stream` is a cudaStream_t or hipStream_t of the communicator's GPU, and NULL is the default stream. A
 * communicator on the host ignores it.
 *
 * Threads. One thread at a time may use a communicator; a collective call that overlaps another is refused. The
 * exceptions are anyccl_comm_abort, anyccl_comm_set_timeout, anyccl_wait and the functions that take the communicator
 * as const, which any thread may call at any time before anyccl_comm_destroy. Different communicators are independent,
 * and functions that take no handle are thread-safe.
 *
 * Ownership. The caller owns each handle that it is given, and releases it with the matching destroy function. Strings
 * that anyccl returns stay anyccl's. Options, strings and lists that the caller passes are needed only during the call.
 * Handles belong to the process that created them: a forked child must create its own, and destroying an inherited
 * communicator, mailbox or heap does nothing.
 *
 * Counts and offsets are in elements. Enum values never change. */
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
  ANYCCL_F8E4M3 = 10, /* OCP's format with no infinity. Its largest value is 448. */
  ANYCCL_F8E5M2 = 11  /* OCP's format whose largest finite value is 57344. */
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
  ANYCCL_ALL_TO_ALL_V = 12,
  ANYCCL_REDUCE_SCATTER_V = 13
} anyccl_collective;

typedef ANYCCL_ENUM(anyccl_scaling) {
  ANYCCL_SCALE_STATIC = 0, /* The caller gives one scale for all rows. */
  ANYCCL_SCALE_PER_ROW = 1 /* Each row gets the scale that maps its largest magnitude to 448. */
} anyccl_scaling;
/* clang-format on */

/* ---- Errors and names ---- */

/* Returns the message of this thread's last failure, or "" if there has been none. A call that succeeds does not clear
 * it. The string is valid until this thread's next failure. */
ANYCCL_API const char* anyccl_last_error(void);
/* Returns the number of ranks that this thread's last failure blames, and writes at most `capacity` of them to `ranks`.
 * Pass NULL to ask only for the number. */
ANYCCL_API int anyccl_last_error_ranks(int* ranks, int capacity);

/* Returns the library's version, such as "0.1.0", as a static string. */
ANYCCL_API const char* anyccl_version(void);
/* Each of these returns the name of an enum value as a static string, or NULL for a value that this version does not
 * know. */
ANYCCL_API const char* anyccl_status_name(anyccl_status status);
ANYCCL_API const char* anyccl_dtype_name(anyccl_dtype dtype);
ANYCCL_API const char* anyccl_op_name(anyccl_op op);
ANYCCL_API const char* anyccl_collective_name(anyccl_collective collective);
/* Returns the size of one element in bytes, or 0 for a value that this version does not know. */
ANYCCL_API size_t anyccl_dtype_size(anyccl_dtype dtype);

/* ---- What this machine can do ---- */

/* Returns 1 if the back end can be used on this machine. Otherwise it returns 0, and anyccl_last_error says why.
 * `backend` is a name that anyccl_options.backend takes, or "nccl" or "rccl" to ask about one vendor. Asking about a
 * GPU back end starts its driver, which a process that is forked afterwards cannot use. */
ANYCCL_API int anyccl_backend_available(const char* backend);
/* Like anyccl_backend_available, but the back end must also support this collective, type and operator. `dtype` and
 * `op` are ignored if the collective does not take them. */
ANYCCL_API int anyccl_collective_available(const char* backend, anyccl_collective collective, anyccl_dtype dtype,
                                           anyccl_op op);
/* Returns JSON that lists the GPUs, libraries and launcher that were found, and says why others were not. It starts the
 * GPU drivers that it finds. The string is valid until this thread calls the function again. Returns NULL on
 * failure. */
ANYCCL_API const char* anyccl_machine_report(void);

/* Returns JSON that lists the communicators in this user's other processes on this host, with each rank's recent calls.
 * The string is valid until this thread calls the function again. Returns NULL on failure. */
ANYCCL_API const char* anyccl_jobs_report(void);

/* Reads this process's rank and the size of its job, overall and on this host, from its launcher's environment
 * variables. Without a launcher *size is 0. A local value that the launcher does not give is -1. Any pointer may be
 * NULL. It fails if the variables are malformed. */
ANYCCL_API anyccl_status anyccl_launcher_place(int* rank, int* size, int* local_rank, int* local_size);

/* ---- Communicators ---- */

/* Start from ANYCCL_OPTIONS_INIT. A field that is 0 or NULL takes its default. */
typedef struct anyccl_options {
  size_t struct_size;  /* sizeof(anyccl_options), so that the struct can grow. */
  const char* device;  /* "cpu" (default), "cuda:N", "hip:N"; "gpu", "cuda" or "hip" for this rank's GPU. */
  const char* backend; /* "shm", "mpi", "vendor", "direct" or "hybrid". Default: ANYCCL_BACKEND, else chosen. */
  int rank;            /* This rank. It is read only when `size` is set. */
  int size;            /* The number of ranks. With 0, rank and size come from the launcher. */
  const char* id;      /* Any text that the ranks of this communicator, and no others, share. */
  double timeout;      /* Seconds that a call may wait for a peer. Default: ANYCCL_TIMEOUT, else 600. */
  int deterministic;   /* Reduce only in ways that give the bits which docs/numerics.md specifies. */
  int host_memory;     /* Run `library` on host buffers, with no GPU driver. */
  const char* library; /* The path of a library with NCCL's ABI. Default: search for one. */
  void* nccl_comm;     /* An ncclComm_t to adopt. It stays the caller's, and must outlive the communicator. */
  /* While a call waits for a peer, this is called about every 100 ms. If it returns anything but 0, the communicator is
   * aborted. It and its context must stay valid for as long as the communicator and those made from it. It may
   * use other communicators. */
  int (*interrupted)(void* context);
  void* interrupted_context;
  /* The next four fields are ways to bootstrap ranks on several hosts. docs/hosts.md compares them. */
  const void* mpi_comm;       /* Points to an MPI_Comm, which then gives rank and size. anyccl uses a duplicate. */
  const char* rendezvous_dir; /* A folder that all hosts see. Default: ANYCCL_RENDEZVOUS_DIR. */
  /* Must gather `bytes` bytes from each rank into `all`, in rank order, and return 0. It is called at most once, during
   * creation. */
  int (*all_gather)(void* context, const void* mine, void* all, size_t bytes);
  void* all_gather_context;
  /* Large calls on CPUs can spread their work over several threads, with the same bits. With `threads` above 1, anyccl
   * starts a pool of its own, which has that many with the caller's. Default: ANYCCL_THREADS. If neither is set, it
   * borrows the program's pool through the two functions below, and without those it uses the calling thread alone. */
  size_t threads;
  /* Returns how many threads parallel_for would use if this thread called it now. */
  int (*parallel_threads)(void* context);
  /* Must call task(argument, index) once for each index from 0 to count - 1, and return when all have returned. Tasks
   * never wait for each other or for a peer. Calls are fastest if an index always goes to the same thread. Neither
   * function may call anyccl, and they and their context must stay valid as `interrupted` must. */
  void (*parallel_for)(void* context, int count, void (*task)(void* argument, int index), void* argument);
  void* parallel_context;
} anyccl_options;

/* clang-format off */
#ifdef __cplusplus
#define ANYCCL_OPTIONS_INIT [] { anyccl_options o{}; o.struct_size = sizeof o; return o; }()
#else
#define ANYCCL_OPTIONS_INIT {.struct_size = sizeof(anyccl_options)}
#endif
/* clang-format on */

#define ANYCCL_ID_BYTES 33
/* Writes a random, null-terminated string to `id`. Make it on one rank, and give it to all as anyccl_options.id. */
ANYCCL_API anyccl_status anyccl_unique_id(char id[ANYCCL_ID_BYTES]);
/* Writes a null-terminated string to `id` that is the same in all processes that can share memory with this one, and in
 * no others. */
ANYCCL_API anyccl_status anyccl_host_id(char id[ANYCCL_ID_BYTES]);

/* Collective. Creates this rank's communicator, and blocks until all ranks have called it. With NULL options, the
 * communicator is on the host and its ranks come from the launcher.
 * Returns ANYCCL_UNAVAILABLE if the device, a library or a way to reach the other hosts is missing, ANYCCL_MISMATCH if
 * the ranks' options disagree, and ANYCCL_TIMEOUT if a rank does not arrive. A rank that fails by itself tells the
 * others, which then fail with its status. */
ANYCCL_API anyccl_status anyccl_comm_create(const anyccl_options* options, anyccl_comm** out);
/* Creates all `size` ranks of one communicator in this process, and writes rank i to out[i]. Either all are created or
 * none is, and each must be destroyed. `devices` has a name for each rank, or is NULL to give all ranks
 * options->device. The options `rank`, `size` and `id` are ignored, and `nccl_comm`, `mpi_comm` and `all_gather` must
 * be NULL. The "mpi" back end is unsupported. */
ANYCCL_API anyccl_status anyccl_comm_create_all(const anyccl_options* options, int size, const char* const* devices,
                                                anyccl_comm** out);

#define ANYCCL_NO_COLOR (-1)
/* Collective, and blocks. Ranks that pass the same `color`, which is 0 or more, form a new communicator in which they
 * are ordered by `key` and then by their old rank. A rank that passes ANYCCL_NO_COLOR takes part in the call but gets
 * NULL. The new communicator may outlive `comm`. If it fails on one rank, for any reason but a refusal, that ends
 * `comm` on all. */
ANYCCL_API anyccl_status anyccl_comm_split(anyccl_comm* comm, int color, int key, anyccl_comm** out);
/* Does anyccl_comm_split for one thread that drives all ranks. Each list has `size` entries, and entry i belongs to
 * comms[i]. `keys` may be NULL, which keeps the ranks' order. */
ANYCCL_API anyccl_status anyccl_comm_split_all(anyccl_comm* const* comms, int size, const int* colors, const int* keys,
                                               anyccl_comm** out);
/* Creates a communicator of the ranks that go on, in their old order. Only those ranks call it, and it blocks until
 * they all have. It works after a fault as well as on a healthy communicator, and `comm` must still be destroyed.
 * All callers pass the same `count` ranks in `excluded`. If `count` is 0, they work out among themselves who is left,
 * and a rank that comes too late gets ANYCCL_ABORTED, however often it tries. That works only within one host, and is
 * ANYCCL_UNSUPPORTED otherwise. Survivors on several hosts must be on GPUs, and need a rendezvous folder.
 * Unequal lists are ANYCCL_MISMATCH. If one caller fails, or is aborted while it waits, the call fails on all. */
ANYCCL_API anyccl_status anyccl_comm_shrink(anyccl_comm* comm, const int* excluded, int count, anyccl_comm** out);
/* Ends the communicator: every waiting and later call, on all ranks, fails with ANYCCL_ABORTED, or with an earlier
 * fault if there was one. Any thread may call it, and it does not wait for other ranks. The communicator must still be
 * destroyed. */
ANYCCL_API anyccl_status anyccl_comm_abort(anyccl_comm* comm);
/* Sets the seconds that this rank's calls may wait for a peer, including a call that is waiting now. 0 restores the
 * default, and a negative number is refused. Any thread may call it. */
ANYCCL_API anyccl_status anyccl_comm_set_timeout(anyccl_comm* comm, double seconds);
/* Releases the communicator without waiting for other ranks. Those that still need this rank get ANYCCL_PEER_LOST. On a
 * GPU, queued calls get only a short time to finish, so call anyccl_wait first. NULL is allowed.
 * It is refused, and the communicator stays, if another thread is inside a call on it or if this thread's open group
 * holds one of its calls. */
ANYCCL_API anyccl_status anyccl_comm_destroy(anyccl_comm* comm);

/* These five describe a communicator. They return -1 or NULL if `comm` is NULL, and their strings last as long as the
 * communicator. The first two return this rank's number, from 0, and the number of ranks. */
ANYCCL_API int anyccl_comm_rank(const anyccl_comm* comm);
ANYCCL_API int anyccl_comm_size(const anyccl_comm* comm);
/* Returns the name of the back end that was chosen, such as "shm". */
ANYCCL_API const char* anyccl_comm_backend(const anyccl_comm* comm);
/* Returns "cpu", "cuda:N" or "hip:N". */
ANYCCL_API const char* anyccl_comm_device(const anyccl_comm* comm);
/* Returns one line for people to read, such as "NCCL 2.28.9 (/usr/lib/libnccl.so.2) on NVIDIA H100". */
ANYCCL_API const char* anyccl_comm_description(const anyccl_comm* comm);
/* Returns ANYCCL_OK, or the fault that has ended this communicator, whose message anyccl_last_error then has. It does
 * not wait, so a queued call may still fail later. It also looks whether a rank on this host has been killed or has
 * crashed, and makes that the fault ANYCCL_PEER_LOST even if no call needs the rank. */
ANYCCL_API anyccl_status anyccl_comm_status(const anyccl_comm* comm);
/* Does the same without looking for dead ranks. Use it to ask whether finished calls can be trusted, when a peer may
 * already have ended by _exit(), which cannot be told from a crash. */
ANYCCL_API anyccl_status anyccl_comm_known_fault(const anyccl_comm* comm);

/* What a fault handler is told. It is valid only until the handler returns. Later versions may add fields. */
typedef struct anyccl_fault {
  anyccl_status status;
  const char* message;
  const int* ranks; /* The ranks that are to blame, if any. */
  int rank_count;
  /* Not 0 if the fault may spoil results on this rank without any call's failing: a queued call is unfinished, or the
   * communicator has captured calls or a heap, which the program can use without calling anyccl. */
  int spoils_results;
} anyccl_fault;
typedef void (*anyccl_fault_handler)(void* context, const anyccl_fault* fault);
/* Sets a function that is called once if a fault ends this GPU communicator, whichever rank has found it. It is called
 * before anything releases the rank's queued work, so a thread that waits for that work in the GPU's driver is still
 * blocked, and has not seen a wrong result. It runs on anyccl's own thread. It must return within a few seconds, and
 * must not wait for the GPU or call anyccl on this communicator.
 * With a handler, the fault also ends the process's other communicators on that GPU which could send a wrong result
 * on: those with an unfinished call, a graph or a heap.
 * The handler stays in force for calls that are still queued when the communicator is destroyed. NULL removes it, and
 * waits for it if it is running. Communicators that are made from `comm` start without one. On the host, where calls
 * return their own faults, it is never called. If a fault has already ended the communicator, a new handler is not set,
 * and the fault is returned. */
ANYCCL_API anyccl_status anyccl_comm_set_fault_handler(anyccl_comm* comm, anyccl_fault_handler handler, void* context);

/* Collective, and blocks. Times calls of up to `max_bytes` (0 means 64 MiB), and stores the fastest choices, for this
 * communicator and for later ones like it. On the "hybrid" back end it chooses between `direct` and `vendor`. On "shm",
 * whose ranks must then be processes, it chooses the thresholds. Other back ends give ANYCCL_UNSUPPORTED. Unless
 * `report` is NULL, *report gets the measurements as JSON, valid until this thread calls the function again. */
ANYCCL_API anyccl_status anyccl_comm_tune(anyccl_comm* comm, size_t max_bytes, const char** report);

/* ---- Collectives ----
 * All functions from here to anyccl_barrier are collective, and follow these rules. In their comments, `size` is the
 * number of ranks and `rank` is the caller's.
 *
 * Agreement. All ranks make the same calls in the same order, with the same count, type, operator and root. Ranks of
 * one host that differ get ANYCCL_MISMATCH; docs/hosts.md says what is checked across hosts. Arguments are checked by
 * each rank alone, so the peers of a rank whose call was refused go on waiting for it. So that queued calls can be
 * compared, a rank on a GPU waits for a peer in another process that has fallen about a thousand calls behind. A first
 * call on a GPU may wait for all ranks, while it connects them.
 *
 * Completion. On the host, a call blocks until this rank's output is complete and its input may be reused. On a GPU, a
 * call is queued on `stream`, and ANYCCL_OK means only that. Its buffers are in use until the stream has passed the
 * call, and anyccl_wait or anyccl_comm_status reports a fault that comes later. Inside a group, a call is only checked
 * and noted, and it runs when the group ends.
 *
 * Buffers. They stay the caller's. On a GPU they must be that GPU's memory, managed memory or part of a heap, and those
 * of a reduction must be aligned to their element. A buffer of no elements may be NULL. `in` and `out` may overlap only
 * in the way that a comment gives as "In place", and `in` is otherwise not changed.
 *
 * Support. A back end returns ANYCCL_UNSUPPORTED for a collective, type or operator that it lacks, which
 * anyccl_collective_available tells in advance. docs/numerics.md specifies how reductions round. */

/* Reduces the ranks' inputs element by element with `op`, and gives every rank the result. Both buffers hold `count`
 * elements. In place: in == out. */
ANYCCL_API anyccl_status anyccl_all_reduce(anyccl_comm* comm, const void* in, void* out, size_t count,
                                           anyccl_dtype dtype, anyccl_op op, void* stream);
/* Runs an all-reduce, a residual add and an RMSNorm, in one kernel where the back end has one. For each row:
 *   residual += the sum of `in` over all ranks
 *   out = residual / sqrt(mean(residual^2) + epsilon) * weight
 * `in`, `residual` and `out` hold rows * columns elements, and `weight` holds `columns`. The type is float32, float16
 * or bfloat16, and `epsilon` is finite and not negative. `residual` may overlap no other buffer, and `weight` may not
 * overlap `out`. In place: in == out. */
ANYCCL_API anyccl_status anyccl_all_reduce_rms_norm(anyccl_comm* comm, const void* in, void* residual,
                                                    const void* weight, void* out, size_t rows, size_t columns,
                                                    float epsilon, anyccl_dtype dtype, void* stream);
/* Does what anyccl_all_reduce_rms_norm does, and also writes out / scale to `quantized`, as rows * columns elements of
 * ANYCCL_F8E4M3. `scales` is in the communicator's kind of memory. With ANYCCL_SCALE_STATIC the call reads one scale
 * there when it runs, and with ANYCCL_SCALE_PER_ROW it writes one for each row. `quantized` and `scales` may overlap no
 * other buffer.
 * `out` may be NULL, if only the fp8 result is wanted. The call may then use `in` as scratch space, and leaves it
 * undefined. Ranks may differ in all this, and some may call anyccl_all_reduce_rms_norm instead. If the buffers lie in
 * a symmetric heap, a NULL `out` counts as `in` where the ranks' offsets are compared. */
ANYCCL_API anyccl_status anyccl_all_reduce_rms_norm_fp8(anyccl_comm* comm, void* in, void* residual, const void* weight,
                                                        void* out, void* quantized, float* scales,
                                                        anyccl_scaling scaling, size_t rows, size_t columns,
                                                        float epsilon, anyccl_dtype dtype, void* stream);
/* Like anyccl_all_reduce, but only rank `root` gets the result. The other ranks' `out` is ignored. In place: in ==
 * out. */
ANYCCL_API anyccl_status anyccl_reduce(anyccl_comm* comm, const void* in, void* out, size_t count, anyccl_dtype dtype,
                                       anyccl_op op, int root, void* stream);
/* Reduces the ranks' inputs with `op`, and gives rank r the r-th block of `count` elements of the result. `in` holds
 * size * count elements, and `out` holds `count`. In place: out == in + rank * count. */
ANYCCL_API anyccl_status anyccl_reduce_scatter(anyccl_comm* comm, const void* in, void* out, size_t count,
                                               anyccl_dtype dtype, anyccl_op op, void* stream);
/* A reduce-scatter with uneven counts. `in` holds a block of counts[r] elements for each rank r, back to back, and
 * `out` holds counts[rank]. The list is in host memory and has `size` entries, and all ranks pass the same. In place:
 * `out` is this rank's block of `in`. */
ANYCCL_API anyccl_status anyccl_reduce_scatter_v(anyccl_comm* comm, const void* in, void* out, const size_t* counts,
                                                 anyccl_dtype dtype, anyccl_op op, void* stream);
/* Copies `count` elements from the root's `in` to every rank's `out`, the root's included. The other ranks' `in` is
 * ignored. In place: in == out. */
ANYCCL_API anyccl_status anyccl_broadcast(anyccl_comm* comm, const void* in, void* out, size_t count,
                                          anyccl_dtype dtype, int root, void* stream);
/* Gives every rank the inputs of all ranks, in rank order. `in` holds `count` elements, and `out` holds size * count.
 * In place: in == out + rank * count. */
ANYCCL_API anyccl_status anyccl_all_gather(anyccl_comm* comm, const void* in, void* out, size_t count,
                                           anyccl_dtype dtype, void* stream);
/* An all-gather with uneven counts. The `in` of rank r holds counts[r] elements, which land at offsets[r] in every
 * rank's `out`. Both lists are in host memory and have `size` entries, and all ranks pass the same counts. The parts
 * may not overlap; with NULL offsets they lie back to back. In place: in == out + offsets[rank]. */
ANYCCL_API anyccl_status anyccl_all_gather_v(anyccl_comm* comm, const void* in, void* out, const size_t* counts,
                                             const size_t* offsets, anyccl_dtype dtype, void* stream);
/* Like anyccl_all_gather, but only rank `root` gets the result. Its `out` holds size * count elements, and the other
 * ranks' is ignored. In place: in == out + root * count. */
ANYCCL_API anyccl_status anyccl_gather(anyccl_comm* comm, const void* in, void* out, size_t count, anyccl_dtype dtype,
                                       int root, void* stream);
/* Copies the r-th block of `count` elements of the root's `in` to the `out` of rank r. The root's `in` holds size *
 * count elements, and the other ranks' is ignored. In place: out == in + root * count. */
ANYCCL_API anyccl_status anyccl_scatter(anyccl_comm* comm, const void* in, void* out, size_t count, anyccl_dtype dtype,
                                        int root, void* stream);
/* Sends block r of `in` to rank r, and receives block r of `out` from rank r. Each buffer holds `size` blocks of
 * `count` elements. It cannot run in place. */
ANYCCL_API anyccl_status anyccl_all_to_all(anyccl_comm* comm, const void* in, void* out, size_t count,
                                           anyccl_dtype dtype, void* stream);
/* An all-to-all with uneven counts. It sends send_counts[r] elements at send_offsets[r] of `in` to rank r, and receives
 * recv_counts[r] elements from rank r at recv_offsets[r] of `out`. Each receive count must equal the sender's count for
 * this rank. The lists are in host memory and have `size` entries; with NULL offsets the parts lie back to back. A part
 * that is written may overlap no other part, so it cannot run in place. */
ANYCCL_API anyccl_status anyccl_all_to_all_v(anyccl_comm* comm, const void* in, const size_t* send_counts,
                                             const size_t* send_offsets, void* out, const size_t* recv_counts,
                                             const size_t* recv_offsets, anyccl_dtype dtype, void* stream);
/* Completes only when every rank has reached it. On a GPU it holds back the stream, and not the calling thread. */
ANYCCL_API anyccl_status anyccl_barrier(anyccl_comm* comm, void* stream);

/* Sends `count` elements to rank `peer`, which must receive them with the same count and type. Only those two ranks
 * take part; apart from that, the rules for collectives hold. Messages from one rank to another arrive in order. A send
 * may wait for its receive, so two ranks that send to each other must put the send and the receive in one group. A rank
 * can send to itself only in a group that also has the receive. */
ANYCCL_API anyccl_status anyccl_send(anyccl_comm* comm, const void* in, size_t count, anyccl_dtype dtype, int peer,
                                     void* stream);
/* Receives the next message from rank `peer` into `out`, which holds `count` elements. See anyccl_send. */
ANYCCL_API anyccl_status anyccl_recv(anyccl_comm* comm, void* out, size_t count, anyccl_dtype dtype, int peer,
                                     void* stream);

/* Any call above except those with a norm, as data. Start from ANYCCL_CALL_INIT. */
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
  /* The lists of the calls with uneven counts. Those of anyccl_all_gather_v go in recv_counts and recv_offsets, and
   * that of anyccl_reduce_scatter_v in send_counts. */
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

/* Opens a group on this thread, and always succeeds. Until the group ends, this thread's collectives, sends and
 * receives, on any number of communicators, are collected and not run. Their buffers must stay valid, and no call may
 * rely on the output of another. Groups nest.
 * Inside a group it is refused to create a communicator, mailbox or heap, to tune, to begin or end a graph, and to call
 * anyccl_wait. */
ANYCCL_API anyccl_status anyccl_group_start(void);
/* Closes this thread's innermost group, and is refused if there is none. Closing the outermost one runs all collected
 * calls so that they progress together: it blocks until those on the host have finished and those on GPUs are queued,
 * and returns the first failure. If one of the calls was refused, none runs, and this returns that call's status. */
ANYCCL_API anyccl_status anyccl_group_end(void);
/* Closes this thread's innermost group without running anything, and is refused if there is none. The groups around it
 * run nothing either, and the outermost anyccl_group_end returns ANYCCL_INVALID_ARGUMENT. */
ANYCCL_API anyccl_status anyccl_group_cancel(void);

/* Makes one collective on all ranks that this thread drives, as a group of `size` calls. Entry i of each list belongs
 * to comms[i], and `streams` may be NULL for the default streams. Arguments that the collective does not take are
 * ignored. It refuses sends, receives and the collectives with uneven counts. */
ANYCCL_API anyccl_status anyccl_run_all(anyccl_comm* const* comms, int size, anyccl_collective collective,
                                        const void* const* inputs, void* const* outputs, size_t count,
                                        anyccl_dtype dtype, anyccl_op op, int root, void* const* streams);

/* ---- Mailboxes: tagged messages that finish in the background, between CPU ranks of one host ----
 * Any thread may use a mailbox at any time before it is destroyed. A mailbox has its own messages, deadline and faults:
 * a fault ends the mailbox on all ranks but not its communicator, and the other way round. */

#define ANYCCL_ANY_RANK (-1)
typedef unsigned long long anyccl_ticket;

/* Collective, and blocks. Creates a mailbox that has the ranks of `comm` and may outlive it. Returns ANYCCL_UNSUPPORTED
 * unless `comm` is on the "shm" back end. */
ANYCCL_API anyccl_status anyccl_mailbox_create(anyccl_comm* comm, anyccl_mailbox** out);
/* Starts to send `count` elements to `peer`, and returns a ticket at once. The buffer is in use until the ticket has
 * been waited for, or the mailbox has been destroyed. */
ANYCCL_API anyccl_status anyccl_mailbox_send(anyccl_mailbox* mailbox, const void* in, size_t count, anyccl_dtype dtype,
                                             int peer, int tag, anyccl_ticket* ticket);
/* Starts to receive the oldest message with this tag from `peer`, which may be ANYCCL_ANY_RANK, and returns a ticket at
 * once. The buffer is in use as for a send. A message with another count or type is the fault ANYCCL_MISMATCH. */
ANYCCL_API anyccl_status anyccl_mailbox_recv(anyccl_mailbox* mailbox, void* out, size_t count, anyccl_dtype dtype,
                                             int peer, int tag, anyccl_ticket* ticket);
/* Sets *done to 1 if anyccl_mailbox_wait would return at once, with success or with a fault, and otherwise to 0. It
 * does not block, and the ticket must still be waited for. */
ANYCCL_API anyccl_status anyccl_mailbox_test(anyccl_mailbox* mailbox, anyccl_ticket ticket, int* done);
/* Blocks until the ticket's send or receive has finished. Unless `peer` is NULL, *peer gets the rank at the other end.
 * The deadline runs only during this call. It uses up the ticket even if it returns a fault, and refuses a ticket that
 * is unknown, used up, or being waited for by another thread. */
ANYCCL_API anyccl_status anyccl_mailbox_wait(anyccl_mailbox* mailbox, anyccl_ticket ticket, int* peer);
/* Does for the mailbox what anyccl_comm_set_timeout does for a communicator. */
ANYCCL_API anyccl_status anyccl_mailbox_set_timeout(anyccl_mailbox* mailbox, double seconds);
/* Ends the mailbox on all ranks, as anyccl_comm_abort ends a communicator. It must still be destroyed. */
ANYCCL_API anyccl_status anyccl_mailbox_abort(anyccl_mailbox* mailbox);
/* Releases the mailbox without waiting for other ranks. If one of its sends is unfinished, it aborts the mailbox first.
 * It is refused while another thread is in anyccl_mailbox_wait. NULL is allowed. */
ANYCCL_API anyccl_status anyccl_mailbox_destroy(anyccl_mailbox* mailbox);

/* ---- Symmetric heaps: memory that the kernels of other ranks reach, through anyccl/device.hpp ---- */

/* Start from ANYCCL_HEAP_OPTIONS_INIT. A field that is 0 or NULL takes its default. All ranks give the same. */
typedef struct anyccl_heap_options {
  size_t struct_size;
  const char* provider; /* "host", "ipc", "nccl" or "nvshmem". Default: host on CPUs; ipc; nvshmem across hosts. */
  int signals;          /* The number of signals that each stream has. Default: 1024. */
  int barriers;         /* The number of barriers that each stream has. Default: 1024. */
  int streams;          /* How many streams may use the heap. Default: 8. */
  int force_network;    /* For tests of nvshmem: treat every peer as out of reach of loads and stores. */
  /* Promises that in each collective either all ranks pass the same places in this heap, or none uses it. A GPU
   * communicator whose back end was left to anyccl uses the heap's buffers without copying them only if this is set. */
  int symmetric_calls;
} anyccl_heap_options;

/* clang-format off */
#ifdef __cplusplus
#define ANYCCL_HEAP_OPTIONS_INIT [] { anyccl_heap_options o{}; o.struct_size = sizeof o; return o; }()
#else
#define ANYCCL_HEAP_OPTIONS_INIT {.struct_size = sizeof(anyccl_heap_options)}
#endif
/* clang-format on */

/* Collective, and blocks. Creates a heap from which anyccl_heap_alloc can hand out `bytes` on each rank. `options` may
 * be NULL. If the provider fails on one rank, the call fails on all.
 * Returns ANYCCL_MISMATCH if the ranks' sizes or options differ, ANYCCL_UNAVAILABLE if the provider's library is
 * missing, and ANYCCL_UNSUPPORTED if the provider cannot serve these ranks. The communicator still works after
 * these. */
ANYCCL_API anyccl_status anyccl_heap_create(anyccl_comm* comm, size_t bytes, const anyccl_heap_options* options,
                                            anyccl_heap** out);
/* Does anyccl_heap_create for one thread that drives all ranks. out[i] gets the heap of comms[i]. Either all `size`
 * heaps are created or none is. */
ANYCCL_API anyccl_status anyccl_heap_create_all(anyccl_comm* const* comms, int size, size_t bytes,
                                                const anyccl_heap_options* options, anyccl_heap** out);
/* Releases this rank's heap with all its allocations and contexts. It is not collective, so make sure first that no
 * peer's kernel still uses the memory. Like cudaFree, it waits for the GPU. NULL is allowed. A heap that outlives its
 * communicator is plain memory, and its kernels' waits fail. */
ANYCCL_API anyccl_status anyccl_heap_destroy(anyccl_heap* heap);

/* Hands out zeroed memory that is aligned to 256 bytes and lasts as long as the heap. All ranks must ask for the same
 * sizes in the same order, so that each allocation has the same offset everywhere. It does not wait for them, and is
 * thread-safe.
 * Returns ANYCCL_OUT_OF_MEMORY if the heap is full, which does not end the communicator. If a rank on this host has
 * asked for another size, that is the fault ANYCCL_MISMATCH. */
ANYCCL_API anyccl_status anyccl_heap_alloc(anyccl_heap* heap, size_t bytes, void** out);
/* Gives the context that kernels on `stream` pass to anyccl::device::Heap. It is an address on the heap's device, and
 * lasts as long as the heap. Each stream has signals and barriers of its own, and the n-th stream that one rank names
 * here pairs up with the n-th of every other rank. More streams than anyccl_heap_options.streams are refused. It queues
 * nothing, so it is safe during a graph capture, and it is thread-safe. */
ANYCCL_API anyccl_status anyccl_heap_context(anyccl_heap* heap, void* stream, void** out);
/* Gives the address at which this rank reaches `peer`'s counterpart of `local`, which must lie in the heap. If loads
 * and stores do not reach that rank, it gives NULL and still returns ANYCCL_OK. It is thread-safe. */
ANYCCL_API anyccl_status anyccl_heap_peer_pointer(const anyccl_heap* heap, const void* local, int peer, void** out);

typedef struct anyccl_heap_facts {
  size_t struct_size; /* Set by the caller. */
  const char* provider;
  const char* library; /* The path of NCCL or NVSHMEM, or "" if neither is used. */
  size_t bytes;
  size_t used;
  int signals;
  int barriers;
  int lsa_first; /* The first rank and the size of the team that loads and stores reach. */
  int lsa_size;
  int has_multicast;
  int needs_network; /* Some peer is reached only through NVSHMEM's device functions. */
} anyccl_heap_facts;
/* Describes the heap. Set facts->struct_size to sizeof(*facts) first; no more than that is written. The strings last as
 * long as the heap. It is thread-safe. */
ANYCCL_API anyccl_status anyccl_heap_get_facts(const anyccl_heap* heap, anyccl_heap_facts* facts);

/* Initialises NVSHMEM's state in a CUmodule that links NVSHMEM's device functions. Call it once for each such module,
 * before the first launch. It waits for the GPU. With other providers it does nothing. */
ANYCCL_API anyccl_status anyccl_heap_prepare_module(anyccl_heap* heap, void* module);
/* Checks that `blocks` blocks of a CUfunction or hipFunction_t, each with `threads` threads and `shared_bytes` of
 * dynamic shared memory, can all be resident on the GPU at once. Blocks that wait for each other hang otherwise. Ranks
 * of this process that share the GPU each get an equal part of it. Returns ANYCCL_INVALID_ARGUMENT if the grid does not
 * fit, and ANYCCL_UNSUPPORTED for a heap on the host. */
ANYCCL_API anyccl_status anyccl_heap_check_grid(const anyccl_heap* heap, void* function, size_t blocks, int threads,
                                                size_t shared_bytes);

/* ---- Memory and streams, the same on every back end ---- */

/* Makes the communicator's GPU the current one of this thread, as cudaSetDevice or hipSetDevice would. Call it before
 * you allocate memory or launch kernels through CUDA or HIP. On the host it does nothing. */
ANYCCL_API anyccl_status anyccl_comm_select_device(const anyccl_comm* comm);
/* Allocates uninitialised memory on the communicator's device, of the kind that peers reach in the fastest way. It is
 * not collective. The memory may outlive `comm`, and the caller releases it with anyccl_free. Returns
 * ANYCCL_OUT_OF_MEMORY if there is too little, after which the communicator still works. */
ANYCCL_API anyccl_status anyccl_alloc(anyccl_comm* comm, size_t bytes, void** out);
/* Frees memory from anyccl_alloc, which no unfinished call may be using. Freeing GPU memory waits for the GPU. NULL is
 * allowed, and any other pointer that anyccl_alloc did not give, or that is already free, is refused. */
ANYCCL_API anyccl_status anyccl_free(void* buffer);
/* Offers `bytes` of the caller's own memory on the communicator's device for zero-copy transfers. Where the back end
 * cannot use that, it does nothing. It is not collective, but in each call on NCCL or RCCL either all ranks pass
 * registered buffers or none does; NCCL may hang otherwise. If the library refuses the buffer, this fails and the
 * communicator still works. Deregister the buffer before freeing it, unless anyccl_free frees it. */
ANYCCL_API anyccl_status anyccl_register(anyccl_comm* comm, void* buffer, size_t bytes);
/* Undoes anyccl_register for the buffer that starts at `buffer`. It first waits for the communicator's queued
 * calls, but no replay of a graph may still be using the buffer. */
ANYCCL_API anyccl_status anyccl_deregister(anyccl_comm* comm, void* buffer);
/* Copies `bytes` between host memory and the communicator's device, in any direction. On a GPU the copy is queued on
 * `stream`, and on the host it is done at once. It is never part of a group, so inside one it comes before the group's
 * calls. */
ANYCCL_API anyccl_status anyccl_copy(anyccl_comm* comm, void* to, const void* from, size_t bytes, void* stream);

/* Creates a cudaStream_t or hipStream_t on the communicator's GPU, which does not synchronise with the default stream.
 * On the host it gives NULL, and returns ANYCCL_OK. Destroy the stream before the communicator. */
ANYCCL_API anyccl_status anyccl_stream_create(anyccl_comm* comm, void** out);
/* Destroys a stream from anyccl_stream_create. A NULL stream is allowed. */
ANYCCL_API anyccl_status anyccl_stream_destroy(anyccl_comm* comm, void* stream);
/* Blocks until all work on `stream` has finished, or until the deadline, and returns any fault of the queued calls.
 * Prefer it to the vendor's own synchronisation, which has no deadline and does not report faults. On the host it only
 * returns the communicator's fault, if there is one. It is refused while the stream is being captured. */
ANYCCL_API anyccl_status anyccl_wait(anyccl_comm* comm, void* stream);

/* Starts to capture the work that is queued on `stream` as a GPU graph, without the need for a vendor's header. The
 * vendor's own capture works too. Returns ANYCCL_UNSUPPORTED on the host. */
ANYCCL_API anyccl_status anyccl_graph_begin(anyccl_comm* comm, void* stream);
/* Ends the capture, on the thread that began it, and gives the graph. Destroy the graph before the communicator. */
ANYCCL_API anyccl_status anyccl_graph_end(anyccl_comm* comm, void* stream, anyccl_graph** out);
/* Queues one replay of the graph on `stream`. A replay makes the captured calls again on the same buffers, so all ranks
 * must launch their graphs in the same order. It returns the communicator's fault if there is one, and is refused if
 * the communicator has been destroyed. */
ANYCCL_API anyccl_status anyccl_graph_launch(anyccl_graph* graph, void* stream);
/* Releases the graph. NULL is allowed. */
ANYCCL_API anyccl_status anyccl_graph_destroy(anyccl_graph* graph);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*, readability-identifier-naming) */

#endif
