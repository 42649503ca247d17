/* The host sets rate, a `declare target` variable, with no `target update to`, so the kernel reads its first value. */
#include <stdio.h>
#include <stdlib.h>

double rate = 1;
#pragma omp declare target(rate)

int main(void) {
  int n = 1000, wrong = 0;
  double *cost = malloc(n * sizeof *cost);
  rate = 2.5;
#ifdef CORRECT
#pragma omp target update to(rate)
#endif
#pragma omp target teams distribute parallel for map(from : cost[0:n]) /* HERE */
  for (int i = 0; i < n; i++) cost[i] = rate * i;
  for (int i = 0; i < n; i++) wrong += cost[i] != 2.5 * i;
  printf("%d wrong\n", wrong);
  free(cost);
}

// cpu: warning: kernel main:\d+ uses a stale copy of rate
// plain gpu: warning: kernel main:\d+ may use a stale copy of rate
