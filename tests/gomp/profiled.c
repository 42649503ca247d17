/* What `outboard profile` costs and says on a GPU. It is built with GCC for OpenACC, and with clang. */
#include "cases.h"

enum { N = 100, ROUNDS = 3000 };
static int data[N];

#ifdef _OPENACC
#include <openacc.h>

/* Each region has an upload for each of its scalars. None of those may cost an event. */
static void queued_work_is_sampled(void) {
  long warm = 0;
#pragma acc data copy(data)
  for (int round = 0; round < ROUNDS; round++) {
    struct { int up, down; } step = {round + 1, round};
#pragma acc parallel loop async(1) num_gangs(1) firstprivate(step)
    for (int i = 0; i < N; i++) data[i] += step.up - step.down;
    if (round == 20) warm = mock.timings;
    if (round % 100 == 19 || round == ROUNDS - 1) acc_wait(1);
  }
  ALL_ARE(data, N, ROUNDS);
  CHECK(mock.timings - warm > 10 && mock.timings - warm < ROUNDS / 10, "%ld timings", mock.timings - warm);
}

/* The mock's queues do nothing until they are waited for, so a lost argument gives wrong data. */
static void constructs_keep_their_clauses(void) {
  int queue = atoi("7");
#pragma acc wait
#pragma acc enter data copyin(data) async(2)
#pragma acc parallel loop present(data) num_gangs(queue) wait(3, 2) async(queue)
  for (int i = 0; i < N; i++) data[i] += 1;
  MUST(mock.blocks == 7);
#pragma acc parallel loop present(data) wait(11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, queue) async(4)
  for (int i = 0; i < N; i++) data[i] *= 3;
#pragma acc wait(1, 2, 3, 5, 6, 4) async(8)
#pragma acc update self(data) wait(1, 8) async(9)
#pragma acc wait(9)
  ALL_ARE(data, N, 3);
#pragma acc parallel loop present(data) async(5)
  for (int i = 0; i < N; i++) data[i] += 1;
#pragma acc exit data copyout(data) wait(1, 5)
  ALL_ARE(data, N, 4);
}

CASES(CASE(queued_work_is_sampled), CASE(constructs_keep_their_clauses))
#else
#include <omp.h>

static void regions(void) {
#pragma omp target data map(data)
  for (int round = 0; round < ROUNDS; round++) {
#pragma omp target
    data[0]++;
  }
}

/* The host could read this memory at any time, so no wait would be deferred. */
static void regions_with_pinned_memory(void) {
  void *llvm_omp_target_alloc_host(size_t, int);
  MUST(llvm_omp_target_alloc_host(8, 0));
  regions();
}

static void regions_after_a_set_up(void) {
  usleep(50000);
  regions();
}

CASES(CASE(regions), CASE(regions_with_pinned_memory), CASE(regions_after_a_set_up))
#endif
