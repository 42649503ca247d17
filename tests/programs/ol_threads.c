/* A launch that races the destruction of its program either runs or is refused. */
// needs: 22
// flags: -I/usr/lib/llvm-22/include -lLLVMOffload
// kernels: ol_kernels.lib.c
// run: OUTBOARD_DRIVERS=cuda,cpu
#include "ol.h"

static _Atomic(ol_symbol_handle_t) doomed;
static atomic_int launched;
static atomic_bool is_over;

/* Half of the threads use no queue. */
static void *launch_doomed(void *queue) {
  while (!is_over) {
    ol_result_t result = olLaunchKernel(queue, device, doomed, NULL, 0, &one_thread);
    CHECK(!result || strstr(result->Details, "no live symbol") || strstr(result->Details, "is null"), "%s", result->Details);
    if (result) usleep(100);
    else if (++launched % 16 == 0 && queue) OK(olSyncQueue(queue));
  }
  return NULL;
}

int main(void) {
  pthread_t threads[4];
  start();
  for (size_t i = 0; i < COUNT(threads); i++) MUST(!pthread_create(&threads[i], NULL, launch_doomed, i % 2 ? queue_on(device) : NULL));
  for (int round = 0; round < 40; round++) {
    ol_program_handle_t program = load(device, ".image");
    doomed = symbol_of(program, "count", KERNEL);
    for (int before = launched; launched < before + 5;) usleep(50);
    OK(olDestroyProgram(program));
  }
  is_over = true;
  for (size_t i = 0; i < COUNT(threads); i++) MUST(!pthread_join(threads[i], NULL));
  return 0;
}
