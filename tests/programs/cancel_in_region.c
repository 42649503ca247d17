/* A thread that is cancelled while its region is at a cancellation point ends, at once or after the
   region, and the rest of the program goes on using the device. */
// needs: -gpu
#include "check.h"
#include <pthread.h>
static _Atomic int regions;

static void *work(void *unused) {
  for (;; regions++) {
#pragma omp target
    usleep(200000);
    pthread_testcancel();
  }
  return unused;
}

int main(void) {
  need_devices();
  pthread_t thread;
  MUST(!pthread_create(&thread, NULL, work, NULL));
  while (!regions) usleep(1000);
  usleep(50000);
  void *result = NULL;
  MUST(!pthread_cancel(thread) && !pthread_join(thread, &result));
  MUST(result == PTHREAD_CANCELED);
  need_devices();
  return 0;
}
