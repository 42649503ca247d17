/* A nowait region on mapped data returns while its kernel runs. The kernel has ended after a taskwait, a
   task group or a parallel region, and its fault is blamed on it. */
// run: waits
// own
// run: fault
// own
// fails
// says: illegal memory access
// says: after kernel misbehave._omp_fn
// never: FAIL
#include "../check.h"
#include "cuda.h"
enum { N = 1 << 10, ROUNDS = 5000 };
static volatile int *words; /* in pinned memory: the host's signal and the kernel's answer */
static int data[N];

static void answer(int round) {
  volatile int *shared = words;
#pragma omp target nowait is_device_ptr(shared)
  {
    while (shared[0] != round) {}
    for (int i = 0; i < 1000; i++) shared[2] += 1;
    shared[1] = round;
  }
  words[0] = round;
}

static void misbehave(int *nowhere) {
#pragma omp target nowait is_device_ptr(nowhere)
  *nowhere = 1;
}

int main(int argc, char **argv) {
  need_devices();
  if (!strcmp(argv[1], "fault")) {
    misbehave((int *)16);
#pragma omp target nowait
    {}
#pragma omp taskwait
    CHECK(0, "the fault went unnoticed");
  }
  CU(cuMemHostAlloc, &words, 3 * sizeof(int), CU_MAPPED_EVERYWHERE);
  words[0] = words[1] = 0;
#pragma omp taskgroup
  answer(1);
  MUST(words[1] == 1);
  answer(2);
#pragma omp taskwait
  MUST(words[1] == 2);
#pragma omp parallel num_threads(3)
#pragma omp master
  answer(3);
  MUST(words[1] == 3);

#pragma omp target data map(tofrom : data)
  {
    for (int round = 0; round < ROUNDS; round++) {
      double amount = round % 7;
#pragma omp target teams distribute parallel for simd nowait
      for (int i = 0; i < N; i++) {
#pragma omp atomic
        data[i] += (int)amount + round % 3;
      }
    }
#pragma omp taskwait
  }
  int sum = 0;
  for (int round = 0; round < ROUNDS; round++) sum += round % 7 + round % 3;
  for (int i = 0; i < N; i++) CHECK(data[i] == sum, "element %d is %d, not %d", i, data[i], sum);
  return 0;
}
