/* Copies of pageable memory, as programs make them. Builds under clang and gcc.

   idle    `target update` of each size, with a serial pass over the data between a download and an upload
   busy    the same with a parallel loop in between, whose idle workers keep spinning on every core
   first   the first upload and the first download of a process, whose device has started */
#include "bench.h"
#include <omp.h>

enum { STEPS = 21 };
static const size_t sizes[] = {4 * KIB, 64 * KIB, 256 * KIB, 512 * KIB, MIB, 2 * MIB, 16 * MIB, 128 * MIB, 256 * MIB};

static void first_kernel(void) {
  int on_host = 1;
#pragma omp target map(from : on_host)
  on_host = omp_is_initial_device();
  CHECK(!on_host);
}
static void setup(void) {}

static double timed_update(double *a, long n, int is_upload) {
  double start = now();
  if (is_upload) {
#pragma omp target update to(a[0 : n])
  } else {
#pragma omp target update from(a[0 : n])
  }
  return now() - start;
}

static void between_loops(size_t bytes, int busy) {
  long n = bytes / sizeof(double);
  int steps = bytes > 16 * MIB ? STEPS / 3 : STEPS;
  double *a = calloc(n, sizeof *a), down[STEPS], up[STEPS];
  CHECK(a);
#pragma omp target enter data map(to : a[0 : n])
  for (int step = 0; step < steps; step++) {
    a[0] = a[n - 1] = -1;
    down[step] = timed_update(a, n, 0);
#pragma omp parallel for if (busy)
    for (long i = 0; i < n; i++) a[i] += 1;
    up[step] = timed_update(a, n, 1);
  }
#pragma omp target exit data map(delete : a[0 : n])
  for (long i = 0; i < n; i++) CHECK(a[i] == steps);
  report_us(sized(busy ? "busy_from" : "idle_from", bytes), median(down, steps));
  report_us(sized(busy ? "busy_to" : "idle_to", bytes), median(up, steps));
  free(a);
}
static void group_idle(void) { for (size_t i = 0; i < COUNT(sizes); i++) between_loops(sizes[i], 0); }
static void group_busy(void) { for (size_t i = 0; i < COUNT(sizes); i++) between_loops(sizes[i], 1); }

static void first_copies(size_t bytes) {
  long n = bytes / sizeof(double);
  double *a = host_alloc(bytes);
  fill(a, bytes, 1);
#pragma omp target data map(alloc : a[0 : n])
  {
    report_us(sized("first_to", bytes), timed_update(a, n, 1));
    fill(a, bytes, 2);
    report_us(sized("first_from", bytes), timed_update(a, n, 0));
  }
  CHECK(filled(a, bytes, 1));
  free(a);
}

int main(int argc, char **argv) {
  static const struct group groups[] = {{"idle", group_idle}, {"busy", group_busy}};
  if (argc != 3 || strcmp(argv[1], "first")) return bench_main(argc, argv, first_kernel, setup, groups, COUNT(groups));
  first_kernel();
  first_copies(atol(argv[2]) * KIB);
  return 0;
}
