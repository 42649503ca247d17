/* Every count grows by the same amount, from a start that was never uploaded. */
#include <stdio.h>
#include <stdlib.h>

int main(void) {
  int n = 512, wrong = 0, *step = malloc(n * sizeof *step), *count = calloc(n, sizeof *count);
  for (int i = 0; i < n; i++) step[i] = 2;
#ifdef CORRECT
#pragma omp target teams distribute parallel for map(to : step[0:n]) map(tofrom : count[0:n])
#else
#pragma omp target teams distribute parallel for map(to : step[0:n]) map(from : count[0:n]) /* HERE */
#endif
  for (int i = 0; i < n; i++) count[i] += step[i];
  for (int i = 0; i < n; i++) wrong += count[i] != 2;
  printf("%d wrong\n", wrong);
  free(step);
  free(count);
}

// cpu: error: kernel main:\d+ reads bytes of count\[0:n\] .* that nothing has written
// plain gpu: warning: the results in count\[0:n\] .* seem to be computed from memory that nothing has written
