/* A sparse matrix of n rows has n + 1 offsets, and only n of them are mapped. */
#include <stdio.h>
#include <stdlib.h>

int main(void) {
  int n = 500, wrong = 0;
  int *offset = malloc((n + 1) * sizeof *offset), *length = malloc(n * sizeof *length);
  for (int i = 0; i <= n; i++) offset[i] = 2 * i;
#ifdef CORRECT
#pragma omp target teams distribute parallel for map(to : offset[0:n + 1]) map(from : length[0:n])
#else
#pragma omp target teams distribute parallel for map(to : offset[0:n]) map(from : length[0:n]) /* HERE */
#endif
  for (int i = 0; i < n; i++) length[i] = offset[i + 1] - offset[i];
  for (int i = 0; i < n; i++) wrong += length[i] != 2;
  printf("%d wrong\n", wrong);
  free(offset);
  free(length);
}

// cpu: error: kernel main:\d+ reads past the end of offset\[0:n\]
// gpu: warning: kernel main:\d+ seems to read before or past offset\[0:n\]
