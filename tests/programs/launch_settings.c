/* The settings for short and long loops decide their teams and threads, and the results stay right. The
   arguments are the threads of a short loop, and whether a long one has a thread for each iteration. */
// needs: gpu
// run: 128 0
// run: LIBOMPTARGET_MIN_THREADS_FOR_LOW_TRIP_COUNT=8 8 0
// run: LIBOMPTARGET_MIN_THREADS_FOR_LOW_TRIP_COUNT=64 64 0
// run: LIBOMPTARGET_REUSE_BLOCKS_FOR_HIGH_TRIP_COUNT=False 128 1
#include "check.h"

static int teams, threads;

static void loop(int n) {
  int *cells = malloc(n * sizeof *cells), shape[2];
#pragma omp target teams distribute parallel for map(from : cells[0 : n], shape)
  for (int i = 0; i < n; i++) {
    cells[i] = i * ONE;
    if (!i) shape[0] = omp_get_num_teams(), shape[1] = omp_get_num_threads();
  }
  for (int i = 0; i < n; i++) MUST(cells[i] == i);
  teams = shape[0], threads = shape[1];
  free(cells);
}

int main(int argc, char **argv) {
  enum { SHORT = 256, LONG = 1 << 22 };
  need_devices();
  loop(SHORT);
  CHECK(threads == atoi(argv[1]) && teams * threads == SHORT, "%d x %d", teams, threads);
  loop(LONG);
  CHECK((teams * threads == LONG) == atoi(argv[2]), "%d x %d", teams, threads);
  long sum = 0;
#pragma omp target teams distribute parallel for reduction(+ : sum)
  for (long i = 1; i <= LONG; i++) sum += i;
  MUST(sum == (long)LONG * (LONG + 1) / 2);
  return 0;
}
