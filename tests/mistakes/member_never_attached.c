/* A large array is mapped by its own name, so the structure's pointer to it stays the host's. */
#include <stdio.h>
#include <stdlib.h>

struct grid {
  long cells;
  double *height;
};

int main(void) {
  long n = 1 << 20;
  double *height = malloc(n * sizeof *height), top = 0;
  for (long i = 0; i < n; i++) height[i] = i;
  struct grid grid = {n, height};
#pragma omp target enter data map(to : height[0:n])
#ifdef CORRECT
#pragma omp target map(to : grid, grid.height[0:n]) map(from : top)
#else
#pragma omp target map(to : grid) map(from : top) /* HERE */
#endif
  top = grid.height[grid.cells / 2];
#pragma omp target exit data map(delete : height[0:n])
  printf("%d wrong\n", top != n / 2);
  free(height);
}

// cpu: error: kernel main:\d+ follows the pointer at byte 8 of grid
// gpu: error: a fault on
