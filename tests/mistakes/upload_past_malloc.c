/* The section of weight has the length of another array, and runs past the block that malloc gave. */
#include <stdio.h>
#include <stdlib.h>

int main(void) {
  int n = 1000, kinds = 16, wrong = 0;
  double *mass = malloc(n * sizeof *mass), *weight = malloc(kinds * sizeof *weight);
  for (int k = 0; k < kinds; k++) weight[k] = k + 1;
#ifdef CORRECT
#pragma omp target teams distribute parallel for map(to : weight[0:kinds]) map(from : mass[0:n])
#else
#pragma omp target teams distribute parallel for map(to : weight[0:n]) map(from : mass[0:n]) /* HERE */
#endif
  for (int i = 0; i < n; i++) mass[i] = weight[i % kinds];
  for (int i = 0; i < n; i++) wrong += mass[i] != i % kinds + 1;
  printf("%d wrong\n", wrong);
  free(mass);
  free(weight);
}

// cpu plain gpu: error: .*weight\[0:n\]
