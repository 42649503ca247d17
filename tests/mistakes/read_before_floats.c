/* Each cell needs its left neighbour, and the first one's is not mapped. */
#include <stdio.h>
#include <stdlib.h>

int main(void) {
  int n = 2048, half = n / 2, wrong = 0;
  float *level = aligned_alloc(4096, n * sizeof *level), *slope = malloc(half * sizeof *slope);
  for (int i = 0; i < n; i++) level[i] = 2 * i;
#ifdef CORRECT
#pragma omp target teams distribute parallel for map(to : level[half - 1:half + 1]) map(from : slope[0:half])
#else
#pragma omp target teams distribute parallel for map(to : level[half:half]) map(from : slope[0:half]) /* HERE */
#endif
  for (int i = half; i < n; i++) slope[i - half] = level[i] - level[i - 1];
  for (int i = 0; i < half; i++) wrong += slope[i] != 2;
  printf("%d wrong\n", wrong);
  free(level);
  free(slope);
}

// cpu: error: kernel main:\d+ reads before the start of level\[half:half\]
// before: error: a fault on [\s\S]* that is byte -4 of level\[half:half\]
// gpu_before: error: a fault on [\s\S]* before the start of:\n +level\[half:half\] .*, a part of a longer array\n
