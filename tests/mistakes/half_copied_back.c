/* The kernel fills 2 * n floats, a pair for each point, and only the first n are copied back. */
#include <stdio.h>
#include <stdlib.h>

int main(void) {
  int n = 500, wrong = 0;
  float *xy = calloc(2 * n, sizeof *xy);
#pragma omp target enter data map(alloc : xy[0:2 * n])
#pragma omp target teams distribute parallel for
  for (int i = 0; i < n; i++) {
    xy[2 * i] = i + 1;
    xy[2 * i + 1] = -i - 1;
  }
#ifdef CORRECT
#pragma omp target exit data map(from : xy[0:2 * n])
#else
#pragma omp target exit data map(from : xy[0:n]) /* HERE */
#endif
  for (int i = 0; i < n; i++) wrong += xy[2 * i] != i + 1 || xy[2 * i + 1] != -i - 1;
  printf("%d wrong\n", wrong);
  free(xy);
}

// cpu gpu: warning: only part of the results in xy\[0:2 \* n\]
