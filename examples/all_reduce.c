/* Sums a number over all ranks.
 *
 *   cc all_reduce.c $(pkg-config --cflags --libs anyccl) -o all_reduce
 *   anyccl run -n 3 -- ./all_reduce
 */
#include <anyccl/anyccl.h>
#include <stdio.h>

int main(void) {
  anyccl_options options = ANYCCL_OPTIONS_INIT;
  options.timeout = 60;
  anyccl_comm* comm = NULL;
  anyccl_status status = anyccl_comm_create(&options, &comm);

  float value = (float)anyccl_comm_rank(comm) + 1;
  if (status == ANYCCL_OK) status = anyccl_all_reduce(comm, &value, &value, 1, ANYCCL_F32, ANYCCL_SUM, NULL);

  if (status != ANYCCL_OK) {
    fprintf(stderr, "%s\n", anyccl_last_error());
  } else if (anyccl_comm_rank(comm) == 0) {
    printf("the sum over %d ranks is %g\n", anyccl_comm_size(comm), value);
  }
  anyccl_comm_destroy(comm);
  return status != ANYCCL_OK;
}
