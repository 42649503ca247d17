/* The structure is mapped, and the array that its second pointer names is not. */
#include <stdio.h>
#include <stdlib.h>

struct mesh {
  long cells;
  float *area, *weight, *label;
};

int main(void) {
  struct mesh mesh = {100, calloc(100, 4), calloc(100, 4), calloc(100, 4)};
  mesh.weight[7] = 5;
#ifdef CORRECT
#pragma omp target map(to : mesh, mesh.weight[0:100]) map(tofrom : mesh.area[0:100])
#else
#pragma omp target map(to : mesh) map(tofrom : mesh.area[0:100]) /* HERE */
#endif
  for (int i = 0; i < mesh.cells; i++) mesh.area[i] += mesh.weight[i];
  printf("%d wrong\n", mesh.area[7] != 5);
}

// cpu: error: kernel main:\d+ follows the pointer at byte 16 of mesh
// gpu: error: a fault on
