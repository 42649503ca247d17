/* The host changes all of a large array in the ninth step, and uploads only as many bytes as it has elements. */
#include <stdio.h>
#include <stdlib.h>

int main(void) {
  int n = 100000, wrong = 0;
  int *load = calloc(n, sizeof *load);
#pragma omp target data map(to : load[0:n])
  for (int step = 0; step < 12; step++) {
    int sum = 0;
    if (step == 8) {
      for (int i = 0; i < n; i++) load[i] = 1;
#ifdef CORRECT
#pragma omp target update to(load[0:n])
#else
#pragma omp target update to(load[0:n / sizeof *load]) /* HERE */
#endif
    }
#pragma omp target teams distribute parallel for reduction(+ : sum)
    for (int i = 0; i < n; i++) sum += load[i];
    wrong += sum != (step < 8 ? 0 : n);
  }
  printf("%d wrong\n", wrong);
}

// cpu: warning: kernel main:\d+ uses a stale copy of load\[0:n\]
