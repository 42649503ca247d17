/* Only a comparison sees the half of depth that was never uploaded, and a NaN there changes nothing. */
#include <stdio.h>

int main(void) {
  float depth[400], deepest = 0;
  for (int i = 0; i < 400; i++) depth[i] = i;
#pragma omp target data map(alloc : depth)
  {
#ifdef CORRECT
#pragma omp target update to(depth[0:400])
#else
#pragma omp target update to(depth[0:200])
#endif
#pragma omp target teams distribute parallel for reduction(max : deepest) /* HERE */
    for (int i = 0; i < 400; i++)
      if (depth[i] > deepest) deepest = depth[i];
  }
  printf("%d wrong\n", deepest != 399);
}

// cpu: error: kernel main:\d+ reads bytes of depth .* that nothing has written
