/* The kernel adds to total, which is mapped `from`, so the zeros set on the host never reach it. */
#include <stdio.h>
#include <stdlib.h>

int main(void) {
  int n = 1000, wrong = 0;
  int *sales = malloc(n * sizeof *sales), *total = calloc(n, sizeof *total);
  for (int i = 0; i < n; i++) sales[i] = i % 7 + 1;
#ifdef CORRECT
#pragma omp target teams distribute parallel for map(to : sales[0:n]) map(tofrom : total[0:n])
#else
#pragma omp target teams distribute parallel for map(to : sales[0:n]) map(from : total[0:n]) /* HERE */
#endif
  for (int i = 0; i < n; i++) total[i] += sales[i];
  for (int i = 0; i < n; i++) wrong += total[i] != sales[i];
  printf("%d wrong\n", wrong);
  free(sales);
  free(total);
}

// cpu: error: kernel main:\d+ reads bytes of total\[0:n\] .* that nothing has written
// plain gpu: warning: the results in total\[0:n\] .* seem to be computed from memory that nothing has written
