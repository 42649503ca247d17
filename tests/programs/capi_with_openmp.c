/* OpenMP and outboard.h in one process have one heap, and take each other's pointers. */
// needs: -18 -19
// links
// kernels: ol_kernels.lib.c
// also: gcc
// run:
// run: OUTBOARD_DEFER_WAITS=on
#include "check.h"
#include "capi.h"

enum { LEN = 4000, WORDS = LEN / 4 };

/* With deferred waits, a copy still sees the results of the region before it. */
static void results_are_seen(int d, long *count) {
  long seen = 0;
  OK(ob_fill(stream, count, &seen, sizeof seen, sizeof seen) || ob_stream_wait(stream));
  for (long expected = 1; expected <= 4; expected++) {
#pragma omp target is_device_ptr(count) device(d)
    {
      long before = *count;
      for (volatile int i = 0; i < 300000; i++) {}
      *count = before + 1;
    }
    download(stream, &seen, count, sizeof seen);
    CHECK(seen == expected, "%ld, not %ld", seen, expected);
  }
}

int main(void) {
  static Gate gate;
  static char array[LEN];
  ob_memory_info info;
  int d = 0;
  start();
  need_devices();
  results_are_seen(d, allocate(device, OB_MEMORY_DEVICE, sizeof(long)));

  uint64_t before = stats_of(OB_MEMORY_DEVICE).requested;
  void *ours = allocate(device, OB_MEMORY_DEVICE, LEN), *theirs = omp_target_alloc(LEN, d);
  OK(ob_memory_find(theirs, &info, sizeof info));
  MUST(info.device == device && info.size == LEN && stats_of(OB_MEMORY_DEVICE).requested >= before + 2 * LEN);
  fill_on(d, ours, LEN, 1);
  scale(stream, theirs, ours, WORDS, 1);
  MUST(holds_there(stream, theirs, LEN, 1) && holds_on(d, theirs, LEN, 1));
#pragma omp target data map(from : array) device(d)
  {
    scale(stream, mapped(array), ours, WORDS, 1);
    OK(ob_stream_wait(stream));
  }
  MUST(holds(array, LEN, 1));

  /* Each frees the other's memory, and OpenMP's free does not take it from under a stream. */
  fill_there(stream, ours, LEN, 2);
  close_gate(stream, &gate);
  scale(stream, theirs, ours, WORDS, 1);
  open_later(&gate);
  omp_target_free(ours, d);
  FAILS(NOT_FOUND, "not in an allocation", ob_memory_find(ours, &info, sizeof info));
  for (int i = 0; i < 8; i++) CHECK(omp_target_alloc(LEN, d) != ours || gate.open, "the memory was given out again");
  MUST(holds_there(stream, theirs, LEN, 2));
  OK(ob_free(theirs));

#ifdef __clang__
  ob_device *found;
  void *pinned = llvm_omp_target_alloc_host(LEN, d);
  OK(ob_device_find(omp_get_uid_from_device(d), &found) || ob_memory_find(pinned, &info, sizeof info) || ob_free(pinned));
  MUST(found == device && info.kind == OB_MEMORY_PINNED && omp_pause_resource(omp_pause_hard, d) != 0);
#endif
  return 0;
}
