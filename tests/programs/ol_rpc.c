/* A kernel's calls to the host are served by every liboffload call that waits for it, and also while
   the program waits by other means. */
// needs: 22
// flags: -I/usr/lib/llvm-22/include -lLLVMOffload
// kernels: ol_rpc_kernel.lib.c
// run: OUTBOARD_DRIVERS=cuda,cpu
#include "ol.h"

static _Atomic uint64_t last_asked;
static uint64_t doubled(uint64_t *number) { return 2 * (last_asked = *number); }

int main(void) {
  start();
  ol_symbol_handle_t kernel = symbol_of(load(device, ".image"), "call_host", KERNEL);
  ol_queue_handle_t queue = queue_on(device);
  uint64_t *there = allocate(device, OL_ALLOC_TYPE_DEVICE, sizeof *there), answer;
  for (uint64_t way = 0; way < 6; way++) {
    struct { void *function; uint64_t argument, *answer; } arguments = {doubled, 100 + way, there};
    OK(olLaunchKernel(way ? queue : NULL, device, kernel, &arguments, sizeof arguments, &one_thread));
    if (way == 1) OK(olSyncQueue(queue));
    if (way == 2) OK(olSyncEvent(event_on(queue)));
    while (way == 3 && !INFO(Queue, bool, queue, OL_QUEUE_INFO_EMPTY)) usleep(100);
    for (int tries = 0; way == 5 && last_asked != 105; usleep(1000)) CHECK(++tries < 60000, "the call was not answered");
    OK(olMemcpy(way >= 4 ? queue : NULL, &answer, host, there, device, sizeof answer));
    OK(olSyncQueue(queue));
    CHECK(answer == 200 + 2 * way, "way %lu gave %lu", way, answer);
  }
  OK(olShutDown());
  return 0;
}
