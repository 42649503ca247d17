/* Regions from two of the program's threads run at the same time, also when both map the same table:
   one can wait for a flag that the other sets. */
// needs: -gpu
#include "check.h"
#include <pthread.h>
enum { N = 256 };
static u8 table[N];
static int flag[1];

static void *poll_flag(void *ok) {
  int seen = 0;
#pragma omp target map(to : table) map(alloc : flag) map(from : seen)
  {
    while (!__atomic_load_n(flag, __ATOMIC_ACQUIRE)) usleep(1000);
    seen = ONE && holds(table, N, 1);
  }
  *(int *)ok = seen;
  return NULL;
}

int main(void) {
  need_devices();
  alarm(8);
  fill(table, N, 1);
#pragma omp target enter data map(to : flag)
  pthread_t thread;
  int polled = 0, set = 0;
  MUST(!pthread_create(&thread, NULL, poll_flag, &polled));
  usleep(300000);
#pragma omp target map(to : table) map(alloc : flag) map(from : set)
  {
    set = ONE && holds(table, N, 1);
    __atomic_store_n(flag, 1, __ATOMIC_RELEASE);
  }
  MUST(!pthread_join(thread, NULL) && set && polled);
#pragma omp target exit data map(delete : flag)
  return 0;
}
