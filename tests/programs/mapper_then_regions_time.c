/* Once a mapper has mapped an array of structures, a construct that finds the array present and copies
   nothing takes no longer for an array four times as large. */
// It compares processor time, which on a GPU would be mostly the driver's.
// needs: cpu
// unchecked
#include "check.h"
#include <time.h>
typedef struct { int n; int *v; } Row;
#pragma omp declare mapper(deep : Row r) map(r, r.v[0 : r.n])
enum { ROWS = 8000, WIDTH = 3, CONSTRUCTS = 100, TRIES = 3 };

static double cpu_ms(void) {
  struct timespec t;
  clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &t);
  return t.tv_sec * 1e3 + t.tv_nsec / 1e6;
}

static double cost(int n) {
  Row *rows = malloc(n * sizeof *rows);
  int *cells = calloc(n * (WIDTH + 1), sizeof *cells);
  for (int i = 0; i < n; i++) rows[i] = (Row){WIDTH, cells + i * (WIDTH + 1)};
#pragma omp target enter data map(mapper(deep), to : rows[0 : n])
  double least = 1e9;
  for (int t = 0; t < TRIES; t++) {
    double start = cpu_ms();
    for (int k = 0; k < CONSTRUCTS; k++) {
#pragma omp target data map(tofrom : rows[0 : n])
#pragma omp target
      rows[k].v[0] += ONE;
    }
    double took = cpu_ms() - start;
    if (took < least) least = took;
  }
#pragma omp target exit data map(mapper(deep), from : rows[0 : n])
  for (int k = 0; k < CONSTRUCTS; k++) MUST(rows[k].v[0] == TRIES);
  free(rows), free(cells);
  return least;
}

int main(void) {
  need_devices();
  double small = cost(ROWS), large = cost(4 * ROWS);
  CHECK(large <= 2 * small + 2, "%.1f ms for %d rows, %.1f ms for four times as many", small, ROWS, large);
  return 0;
}
