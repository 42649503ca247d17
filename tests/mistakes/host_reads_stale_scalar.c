/* The residual is mapped by the data region, so the loop's condition never sees the kernel's value. */
#include <stdio.h>

int main(int argc, char **argv) {
  double residual = argc;
  int steps = 0;
#pragma omp target data map(tofrom : residual)
  while (steps++ < 20) {
#pragma omp target map(tofrom : residual)
    residual /= 2;
#ifdef CORRECT
#pragma omp target update from(residual)
#endif
    if (residual < 0.1) break; /* HERE */
  }
  printf("%d wrong\n", steps != 4);
}

// cpu gpu: warning: the host reads a stale copy of residual
