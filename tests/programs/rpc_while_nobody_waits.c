/* A kernel's call is answered while every thread of the program is busy with something else. */
// run: LIBOMP_USE_HIDDEN_HELPER_TASK=0
// own
// unchecked
#include "rpc_client.h"
static _Atomic int calls, is_left_alone;

/* Keeps the kernel calling until no thread has been near the runtime for a while. */
static u64 on_host(void *data) {
  calls++;
  return is_left_alone > 3;
}

int main(void) {
  need_devices();
  u64 function = (u64)on_host;
  int has_ended = 0;
#pragma omp parallel num_threads(2)
  if (omp_get_thread_num() == 0) {
#pragma omp target nowait map(from : has_ended)
    do {
      Port p = open_port(0, LIBC(RPC_HOST_CALL));
      send_bytes(&p, &function, 1);
      send_words(&p, function, 0, 0);
      has_ended = receive(&p);
    } while (!has_ended);
    /* It starts the region, which is parked because it takes long. */
#pragma omp taskyield
    for (; is_left_alone <= 3; is_left_alone++)
      for (int before = calls; calls == before;) usleep(100);
  } else {
    while (is_left_alone <= 3) usleep(100);
  }
  MUST(has_ended);
  return 0;
}
