/* When no thread can be started, a CPU kernel's call could never be answered. Its image is refused,
   and the program does not hang. */
// flags: -rdynamic
// needs: -gpu
// own
// fails
// says: cannot start a thread to answer its kernels
#define _GNU_SOURCE
#include "no_threads.h"
#include "rpc_client.h"

int main(void) {
  is_refusing = 1;
  need_devices();
#pragma omp target
  ask(0, RPC_FLUSH, 0, 0, 0);
  return 0;
}
