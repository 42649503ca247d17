/* A graph that one thread captures, in thread-local or relaxed mode, survives another thread's
   allocations, frees and mappings, and the idle time after them. */
// needs: gpu
#include "check.h"
#include "foreign.h"
#include <pthread.h>
enum { THREAD_LOCAL = 1, RELAXED = 2, ROUNDS = 600 };

static void *churn(void *data) {
  u8 *host = data;
  for (int round = 0; round < ROUNDS; round++) {
    omp_target_free(omp_target_alloc(64 * KIB, 0), 0);
#pragma omp target data map(tofrom : host[:64 * KIB])
#pragma omp target map(tofrom : host[:64 * KIB])
    host[0] += ONE;
  }
  omp_target_free(omp_target_alloc(8 * GIB, 0), 0);
  omp_target_free(omp_target_alloc(GIB, 0), 0);
  usleep(1250000);
  return NULL;
}

int main(void) {
  need_devices();
  foreign_start();
  u8 *host = calloc(64, KIB);
  churn(host); /* Loading the kernel is not under test. */
  for (int mode = THREAD_LOCAL; mode <= RELAXED; mode++) {
    pthread_t other;
    void *graph;
    CU(cuStreamBeginCapture(nonblocking_stream, mode));
    late_copy(nonblocking_stream, result, result, 4, 0);
    MUST(!pthread_create(&other, NULL, churn, host) && !pthread_join(other, NULL));
    CU(cuStreamEndCapture(nonblocking_stream, &graph));
  }
  MUST(host[0] == (u8)(3 * ROUNDS));
}
