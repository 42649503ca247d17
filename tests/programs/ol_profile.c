/* The profile counts queued work: two kernels from one line, behind a gate, and more than it keeps in flight. */
// needs: 22
// flags: -I/usr/lib/llvm-22/include -lLLVMOffload -gline-tables-only
// kernels: ol_kernels.lib.c
// run: OUTBOARD_DRIVERS=cuda,cpu OUTBOARD_PROFILE=all
// unchecked
// own
// says: ol_profile.c:105 +olLaunchKernel +20,300 +[\d.]+ [mu]?s
// says: count +kernel +20,000 +[\d.]+ [mu]?s
// says: scale +kernel +300 +[\d.]+ [mu]?s
// says: ol_profile.c:116 +olMemcpy +3 +- +[\d.]+ [mun]?s +12.0 KiB
// says: ol_profile.c:116: data is uploaded again, unchanged \(2 times, 8.0 KiB\)
// On a GPU, loading the program allocates twice more.
// says: device +[24] +50.0% +8.0 KiB
// never: never used
#include "ol.h"
#line 100

enum { LEN = 4096 };
static ol_queue_handle_t queue;

__attribute__((noinline)) static void launch(ol_symbol_handle_t kernel, const void *arguments, size_t size) {
  OK(olLaunchKernel(queue, device, kernel, arguments, size, &one_thread));
}

int main(void) {
  static char source[LEN];
  static Gate gate;
  start();
  queue = queue_on(device);
  ol_program_handle_t program = load(device, ".image");
  Scale arguments = {allocate(device, OL_ALLOC_TYPE_DEVICE, LEN), allocate(device, OL_ALLOC_TYPE_DEVICE, LEN), LEN / 4, 2};
  for (int round = 0; round < 3; round++) {
    OK(olMemcpy(queue, (void *)arguments.from, device, source, host, LEN));
    for (int i = 0; i < 100; i++) launch(symbol_of(program, "scale", KERNEL), &arguments, sizeof arguments);
    OK(olSyncQueue(queue));
  }
  /* A GPU's queue takes only so much before a launch blocks. */
  if (!on_gpu) close_gate(queue, &gate);
  ol_symbol_handle_t count = symbol_of(program, "count", KERNEL);
  for (int i = 0; i < 20000; i++) launch(count, NULL, 0);
  gate.open = true;
  OK(olSyncQueue(queue));
  OK(olShutDown());
}
