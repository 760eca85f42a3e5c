/* Calls on the host that finish in the background: post one, do other work, and then test or wait for its request. The
 * rules at the top of anyccl.h hold here too, except that any thread may call these functions at any time.
 *
 * A communicator runs its posted calls one at a time, in the order in which they were posted. A blocking call comes
 * after all of them. A thread that waits runs the calls itself. Otherwise a thread of anyccl's begins within about a
 * millisecond, or at once if the call is large, has been tested or has a callback. */
#ifndef ANYCCL_REQUESTS_H_
#define ANYCCL_REQUESTS_H_

/* NOLINTBEGIN(modernize-*, readability-identifier-naming): this header is C. */
#include "anyccl/anyccl.h"

#ifdef __cplusplus
extern "C" {
#endif

/* A request may outlive its communicator or mailbox. Destroying those ends their unfinished requests with
 * ANYCCL_ABORTED, and a communicator that has one is aborted on all ranks. */
typedef struct anyccl_request anyccl_request;

/* Checks the call as anyccl_submit does, and returns without waiting for it. Its buffers are in use until the request
 * has finished. It is ANYCCL_UNSUPPORTED on a GPU, where every call is queued on a stream, and refused in a group. */
ANYCCL_API anyccl_status anyccl_post(anyccl_comm* comm, const anyccl_call* call, anyccl_request** out);
/* Posts a function that makes blocking calls on `comm`, such as the steps of a collective that anyccl lacks. If this
 * succeeds, the function is called exactly once, even after a fault. Its request fails if a fault has ended the
 * communicator by the time that the function returns. */
ANYCCL_API anyccl_status anyccl_post_function(anyccl_comm* comm, void (*function)(void* context), void* context,
                                              anyccl_request** out);
/* Does what anyccl_mailbox_send or anyccl_mailbox_recv does, for a call that is ANYCCL_SEND or ANYCCL_RECV, and gives a
 * request in place of a ticket. */
ANYCCL_API anyccl_status anyccl_mailbox_post(anyccl_mailbox* mailbox, const anyccl_call* call, int tag,
                                             anyccl_request** out);

/* Sets *done to 1 if the request has finished, with success or with a fault, and otherwise to 0. It does not block. */
ANYCCL_API anyccl_status anyccl_request_test(anyccl_request* request, int* done);
/* Blocks until the request has finished, and returns its status. Any number of threads may call it, any number of
 * times. Unless `peer` is NULL, *peer gets the rank at the other end of a message. */
ANYCCL_API anyccl_status anyccl_request_wait(anyccl_request* request, int* peer);
/* Has `callback` called when the request has finished, or calls it now if it has. A request takes one callback, and
 * that of a mailbox none.
 * The callback may make calls on the communicator. They come after the calls that had been posted when it was set, and
 * after those of the callbacks that had been set, and so have the same place on all ranks. The communicator's other
 * calls wait until it returns. */
ANYCCL_API anyccl_status anyccl_request_set_callback(anyccl_request* request, void (*callback)(void* context),
                                                     void* context);
/* Releases the handle. An unfinished call goes on, and still uses its buffers. NULL is allowed. */
ANYCCL_API void anyccl_request_destroy(anyccl_request* request);

/* Waits until all posted calls and their callbacks have finished. If `seconds` is above 0 and they take longer, it
 * aborts the communicator. It returns the communicator's fault if it has one. */
ANYCCL_API anyccl_status anyccl_comm_flush(anyccl_comm* comm, double seconds);

/* Lets several threads make blocking calls on one communicator, which may be on a GPU. It waits until the posted calls
 * have finished and no other thread has the lock. It is refused if this thread has the lock or is inside a call. */
ANYCCL_API anyccl_status anyccl_comm_lock(anyccl_comm* comm);
/* Is refused unless this thread has the lock. */
ANYCCL_API anyccl_status anyccl_comm_unlock(anyccl_comm* comm);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*, readability-identifier-naming) */

#endif /* ANYCCL_REQUESTS_H_ */
