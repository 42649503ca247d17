/* The kernel writes only the interior of a `from` array, so copying it back destroys the two ends that the host set. */
#include <stdio.h>
#include <stdlib.h>

int main(void) {
  int n = 1000;
  double *height = malloc(n * sizeof *height);
  height[0] = height[n - 1] = 7;
#ifdef CORRECT
#pragma omp target teams distribute parallel for map(from : height[1:n - 2])
#else
#pragma omp target teams distribute parallel for map(from : height[0:n]) /* HERE */
#endif
  for (int i = 1; i < n - 1; i++) height[i] = i;
  printf("%d wrong\n", (height[0] != 7) + (height[n - 1] != 7));
  free(height);
}

// cpu gpu: error: bytes of height\[0:n\] .* that nothing has written were copied back
