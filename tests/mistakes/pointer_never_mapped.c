/* The kernel reads through offset, a host pointer that no clause maps: a CPU lets it, and a GPU faults. */
#include <stdio.h>
#include <stdlib.h>

int main(void) {
  int n = 1000, wrong = 0;
  float *level = malloc(n * sizeof *level), *offset = malloc(n * sizeof *offset);
  for (int i = 0; i < n; i++) level[i] = i, offset[i] = 2;
#ifdef CORRECT
#pragma omp target teams distribute parallel for map(tofrom : level[0:n]) map(to : offset[0:n])
#else
#pragma omp target teams distribute parallel for map(tofrom : level[0:n]) /* HERE */
#endif
  for (int i = 0; i < n; i++) level[i] += offset[i];
  for (int i = 0; i < n; i++) wrong += level[i] != i + 2;
  printf("%d wrong\n", wrong);
  free(level);
  free(offset);
}

// cpu: error: kernel main:\d+ follows offset, which points to host memory
// gpu: error: a fault on [\s\S]* it was given offset, which is not mapped
