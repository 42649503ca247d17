/* The host reads a stale result, while the stack that leads to the read holds a mapped array. */
#include <stdio.h>
#include <stdlib.h>

int main(void) {
  int n = 100000, work[16] = {0}, *result = calloc(n, sizeof *result);
#pragma omp target data map(to : work, result[0:n])
  {
#pragma omp target
    for (int i = 0; i < n; i++) result[i] = ++work[i % 16];
#ifdef CORRECT
#pragma omp target update from(result[0:n])
#endif
    printf("%d wrong\n", result[n / 2] == 0); /* HERE */
#pragma omp target update from(work)
  }
}

// cpu gpu: warning: the host reads a stale copy of result\[0:n\]
