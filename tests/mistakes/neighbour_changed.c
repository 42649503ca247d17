/* The host changes parts of mapped data that the kernels name and do not read. */
// cpu only
#include <stdio.h>
#include <stdlib.h>

int scale = 2, unused = 1;
#pragma omp declare target(scale, unused)

int main(void) {
  struct { int step, *cells; } world = {0, calloc(100, sizeof(int))};
  int out[100] = {0}, *own;
#pragma omp target data map(to : world) map(tofrom : world.cells[0:100], out)
  for (; world.step < 3; world.step++) {
    unused++, out[3] = -1;
#pragma omp target
    for (int i = 0; i < 100; i++) out[i] = world.cells[i] += scale;
  }
  /* A kernel's own memory lies on the host's heap, on the CPU device. */
#pragma omp target map(from : own)
  own = malloc(4), *own = 6;
#pragma omp target is_device_ptr(own) map(tofrom : out)
  out[3] -= *own, free(own);
  printf("%d wrong\n", out[3]);
}
