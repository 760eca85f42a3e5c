/* anyccl for a library that stands between a program and NCCL or RCCL, as the drop-in of `anyccl exec` does. The
 * program keeps its own ncclComm_t. anyccl checks and watches the calls on it, and runs those that its own kernels do
 * faster. The rules at the top of anyccl.h hold here too. */
#ifndef ANYCCL_INTERCEPT_H_
#define ANYCCL_INTERCEPT_H_

/* NOLINTBEGIN(modernize-*, readability-identifier-naming): this header is C. */
#include "anyccl/anyccl.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Collective, and blocks. Creates a communicator for the program's options->nccl_comm. All its ranks must be on this
 * host, where they meet under options->id. Unless `max_blocks` is 0, anyccl's kernels use at most that many blocks.
 *
 * While this runs, anyccl may time the library on the program's handle. Afterwards it never uses the handle, and so the
 * program may end it at any time. After a fault, work on the GPU stays blocked until anyccl_comm_stop or
 * anyccl_comm_destroy. A fault handler is called only once the fault holds up work, and the process's other
 * communicators are left alone. */
ANYCCL_API anyccl_status anyccl_comm_attach(const anyccl_options* options, int max_blocks, anyccl_comm** out);

/* The same for a communicator that spans hosts. It is collective only over this host's ranks, whose numbers are the
 * `count` ascending ones in `ranks`. options->id must be the same on all hosts, and must never be used again. The hosts
 * compare their calls through the rendezvous folder, or through anyccl_comm_set_channel. */
ANYCCL_API anyccl_status anyccl_comm_attach_on_host(const anyccl_options* options, int max_blocks, const int* ranks,
                                                    size_t count, anyccl_comm** out);

/* Who runs a call. All ranks must say the same. With the `deterministic` option, anyccl's kernels take all reductions
 * that need them, and ANYCCL_PREFER_LIBRARY for such a call is ANYCCL_UNSUPPORTED. */
/* clang-format off */
typedef ANYCCL_ENUM(anyccl_preference) {
  ANYCCL_PREFER_FASTER = 0,            /* The tuning table decides. */
  ANYCCL_PREFER_FASTER_REGISTERED = 1, /* It decides as for buffers that are registered with the library. */
  ANYCCL_PREFER_LIBRARY = 2,
  ANYCCL_PREFER_DIRECT = 3             /* anyccl's kernels run the call if they can. */
} anyccl_preference;
/* clang-format on */

typedef struct anyccl_intercepted_call {
  anyccl_comm* comm;
  const anyccl_call* call; /* Its `op` may also be one that the library has made, such as a PreMulSum. */
  anyccl_preference preference;
  /* anyccl sets this to NULL if its kernels run the call. Otherwise it gives the reason why they do not, as a string
   * that lasts as long as the communicator. */
  const char* why_library;
} anyccl_intercepted_call;

/* Takes one call of the program's, or all `count` calls of a group, on communicators from anyccl_comm_attach. It puts
 * them on record, compares them with the peers' calls, and queues those that anyccl's kernels run. Among that it calls
 * `forward` once, which must have the library queue all calls that have a `why_library`. If this fails before it has
 * called `forward`, the library must run none of the calls.
 * If a communicator's back end is "ordered", anyccl runs its reductions of floats and its averages in several steps on
 * the library. With such a call, this thread must have no group of the library's open, except within `forward`.
 * Buffers are not checked, since the library takes some that anyccl_all_reduce would refuse. */
ANYCCL_API anyccl_status anyccl_intercept(anyccl_intercepted_call* calls, size_t count, void (*forward)(void* context),
                                          void* context);

/* Blocks until the calls that this rank has queued outside graphs have finished. It fails only if a fault keeps one
 * from that. On the host it does nothing. */
ANYCCL_API anyccl_status anyccl_comm_finish(anyccl_comm* comm);

/* Call this just before the program aborts its own handle, and destroy the communicator afterwards, which then waits
 * for nothing. It releases anyccl's kernels, and keeps the later ones from sending anything. If this rank has
 * unfinished work, it aborts the communicator on all ranks, and returns that fault or an earlier one. Otherwise the
 * peers are not disturbed. Any thread may call it. */
ANYCCL_API anyccl_status anyccl_comm_stop(anyccl_comm* comm);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*, readability-identifier-naming) */

#endif
