/* A kernel's fault is blamed on it by every wait, and the library can still be shut down. */
// needs: 22 gpu
// flags: -I/usr/lib/llvm-22/include -lLLVMOffload
// kernels: ol_kernels.lib.c
// run: OUTBOARD_DRIVERS=cuda,cpu
// mistaken
#include "ol.h"

int main(void) {
  start();
  ol_symbol_handle_t kernel = symbol_of(load(device, ".image"), "scale", KERNEL);
  ol_queue_handle_t queue = queue_on(device);
  void *there = allocate(device, OL_ALLOC_TYPE_DEVICE, 64);
  Scale wild = {(void *)16, there, 16, 1};
  OK(olLaunchKernelWithCodeLoc(queue, device, kernel, &wild, sizeof wild, WIDE, &(ol_code_location_t){"f", "solver.c", 12, 1}));
  FAILS(BACKEND_FAILURE, "last kernel was scale at solver.c:12", olSyncQueue(queue));
  FAILS(BACKEND_FAILURE, "illegal memory access", olSyncQueue(queue));
  FAILS(BACKEND_FAILURE, "lost earlier", olMemAlloc(device, OL_ALLOC_TYPE_DEVICE, 64, &there));
  FAILS(BACKEND_FAILURE, "illegal memory access", olShutDown());

  /* NVIDIA's driver need not give a process another context after a fault. */
  start();
  ol_result_t refused = olMemAlloc(device, OL_ALLOC_TYPE_DEVICE, 64, &there);
  printf("after the fault: %s\n", refused ? refused->Details : "a new context");
  if (refused) return 0;
  fill_there(device, there, 64, 1);
  MUST(holds_there(device, there, 64, 1));
  return 0;
}
