/* CPU ranks on several hosts, joined by a network library of the caller's in place of MPI. The PyTorch back end uses
 * Gloo in this way. The rules at the top of anyccl.h hold here too. */
#ifndef ANYCCL_TRANSPORT_H_
#define ANYCCL_TRANSPORT_H_

/* NOLINTBEGIN(modernize-*, readability-identifier-naming): this header is C. */
#include <stdint.h>

#include "anyccl/anyccl.h"

#ifdef __cplusplus
extern "C" {
#endif

/* The size of a notice, in which one rank tells another of a fault. */
#define ANYCCL_NOTICE_BYTES 4096

/* Messages between two ranks match in the order in which they were posted with the same tag. A message may be shorter
 * than its receive, but is never empty. */
typedef struct anyccl_message {
  uint64_t number; /* A rank numbers its messages from 0, in the order in which it posts them. */
  int sends;       /* Otherwise it is a receive. */
  int peer;        /* This rank is always on another host. */
  int tag;         /* From 0 to 15. */
  void* data;
  size_t bytes;
} anyccl_message;

/* The thread that makes a call on the communicator calls `post`, `test` and `cancel`. Any thread may call the others,
 * also meanwhile. None of them may wait for long. */
typedef struct anyccl_transport {
  size_t struct_size; /* sizeof(anyccl_transport), so that the struct can grow. */
  const char* name;   /* The library's name, for messages. */
  void* context;      /* The first argument of each function. */
  /* Starts a message, and returns 0. Any other result aborts the communicator. */
  int (*post)(void* context, const anyccl_message* message);
  /* Returns 1 if the message has finished, 0 if it is under way, and -1 if the connection to its peer is lost. */
  int (*test)(void* context, uint64_t number);
  /* Ends all messages after a fault, so that their memory is no longer used. It may close the connections. */
  void (*cancel)(void* context);
  /* Tries to deliver a notice to these ranks, whatever they are doing. It may then close the connections. */
  void (*send_notice)(void* context, const void* notice, const int* peers, size_t peer_count);
  /* If a notice has come from any rank, copies it to `notice` and returns 1. Otherwise it returns 0. */
  int (*poll_notice)(void* context, void* notice);
  /* This may be NULL. It is called once, when anyccl no longer needs the context. */
  void (*release)(void* context);
} anyccl_transport;

/* Collective. Like anyccl_comm_create, for CPU ranks that give `rank`, `size` and the `all_gather` option. Ranks that
 * share a host use shared memory, and others the transport, with the results of the "mpi" back end. If the ranks span
 * hosts, the back end is called "transport", and cannot be split. Once the transport itself has been found valid, its
 * `release` is called even if creation fails. */
ANYCCL_API anyccl_status anyccl_comm_create_on_transport(const anyccl_options* options,
                                                         const anyccl_transport* transport, anyccl_comm** out);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*, readability-identifier-naming) */

#endif /* ANYCCL_TRANSPORT_H_ */
