/* The host reads balance inside the data region, with no `target update from` after the kernel changed it. */
#include <stdio.h>
#include <stdlib.h>

int main(void) {
  int n = 1000, wrong = 0;
  double *balance = malloc(n * sizeof *balance);
  for (int i = 0; i < n; i++) balance[i] = 100;
#pragma omp target data map(tofrom : balance[0:n])
  for (int month = 1; month <= 3; month++) {
#pragma omp target teams distribute parallel for
    for (int i = 0; i < n; i++) balance[i] += 10;
#ifdef CORRECT
#pragma omp target update from(balance[0:n])
#endif
    wrong += balance[n / 2] != 100 + 10 * month; /* HERE */
  }
  printf("%d wrong\n", wrong);
  free(balance);
}

// cpu gpu: warning: the host reads a stale copy of balance\[0:n\]
