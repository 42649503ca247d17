/* The kernel reads price, which is mapped `alloc` and so was never copied to the device. */
#include <stdio.h>
#include <stdlib.h>

int main(void) {
  int n = 1000, wrong = 0;
  double *price = malloc(n * sizeof *price), *taxed = malloc(n * sizeof *taxed);
  for (int i = 0; i < n; i++) price[i] = 4 * (i + 1);
#ifdef CORRECT
#pragma omp target teams distribute parallel for map(to : price[0:n]) map(from : taxed[0:n])
#else
#pragma omp target teams distribute parallel for map(alloc : price[0:n]) map(from : taxed[0:n]) /* HERE */
#endif
  for (int i = 0; i < n; i++) taxed[i] = 1.25 * price[i];
  for (int i = 0; i < n; i++) wrong += taxed[i] != 5 * (i + 1);
  printf("%d wrong\n", wrong);
  free(price);
  free(taxed);
}

// cpu: error: kernel main:\d+ reads bytes of price\[0:n\] .* that nothing has written
// plain gpu: the results in taxed\[0:n\] .* come from price\[0:n\]
