/* The kernel takes the larger of two neighbours, and the last has none. No fill shows in such a result. */
#include <stdio.h>
#include <stdlib.h>

int main(void) {
  int n = 1024, wrong = 0;
  float *level = malloc((n + 1) * sizeof *level), *peak = malloc(n * sizeof *peak);
  for (int i = 0; i <= n; i++) level[i] = i;
#ifdef CORRECT
#pragma omp target teams distribute parallel for map(to : level[0:n + 1]) map(from : peak[0:n])
#else
#pragma omp target teams distribute parallel for map(to : level[0:n]) map(from : peak[0:n]) /* HERE */
#endif
  for (int i = 0; i < n; i++) peak[i] = level[i + 1] > level[i] ? level[i + 1] : level[i];
  for (int i = 0; i < n; i++) wrong += peak[i] != i + 1;
  printf("%d wrong\n", wrong);
  free(level);
  free(peak);
}

// cpu: error: kernel main:\d+ reads past the end of level\[0:n\]
// after: error: a fault on [\s\S]* that is byte 4096 of level\[0:n\]
// gpu_after: error: a fault on [\s\S]* past the end of:\n +level\[0:n\] .*, a part of a longer array\n +peak.*\)\n[\s\S]*map\(level\[0:n\]\)
