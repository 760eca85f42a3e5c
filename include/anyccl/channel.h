/* A key-value store of the caller's, through which the hosts of a GPU communicator tell each other what their ranks
 * have called. docs/hosts.md says what that finds. The rules at the top of anyccl.h hold here too. */
#ifndef ANYCCL_CHANNEL_H_
#define ANYCCL_CHANNEL_H_

/* NOLINTBEGIN(modernize-*, readability-identifier-naming): this header is C. */
#include "anyccl/anyccl.h"

#ifdef __cplusplus
extern "C" {
#endif

/* anyccl's own threads call these functions, one at a time, and may do so for a while after the communicator has been
 * destroyed. They may be slow. Each returns 0, or anything else if the store has failed; anyccl then tries again later.
 */
typedef struct anyccl_channel {
  size_t struct_size; /* sizeof(anyccl_channel), so that the struct can grow. */
  const char* name;   /* The store's name, for messages. */
  void* context;      /* The first argument of each function. */
  /* Replaces the key's value, so that a reader gets either all of the old one or all of the new. */
  int (*put)(void* context, const char* key, const void* value, size_t bytes);
  /* Calls `take` with the key's value before it returns, unless the key has none. It must not wait for one. */
  int (*get)(void* context, const char* key, void (*take)(void* taker, const void* value, size_t bytes), void* taker);
  /* The key need not have a value. */
  int (*remove)(void* context, const char* key);
  /* This may be NULL. It is called once, when anyccl no longer needs the context. */
  void (*release)(void* context);
} anyccl_channel;

/* Gives the communicator a channel, which those that are later split from it share. All ranks should give one
 * to the same store, soon after creation. It is ignored on CPUs, within one host, and if the communicator has a channel
 * already, as it has with a rendezvous folder or through MPI. Once the channel itself has been found valid, its
 * `release` is called in any case. */
ANYCCL_API anyccl_status anyccl_comm_set_channel(anyccl_comm* comm, const anyccl_channel* channel);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*, readability-identifier-naming) */

#endif /* ANYCCL_CHANNEL_H_ */
