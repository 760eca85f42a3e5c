/* Which ranks hold a job up. docs/faults.md says how that is measured. The rules at the top of anyccl.h hold here too.
 */
#ifndef ANYCCL_ARRIVALS_H_
#define ANYCCL_ARRIVALS_H_

#include "anyccl/anyccl.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Sets *text to a sentence on the ranks that have lately been the last to arrive at collectives, how often, and at what
 * cost. It is empty until enough calls have been timed, and is valid until this thread calls the function again. Any
 * thread may call it at any time. */
ANYCCL_API anyccl_status anyccl_comm_arrivals(anyccl_comm* comm, const char** text);

#ifdef __cplusplus
}
#endif

#endif /* ANYCCL_ARRIVALS_H_ */
