/* The host changes four cells at the edge of a long array, and uploads two. */
#include <stdio.h>
#include <stdlib.h>

int main(void) {
  int n = 100000;
  double *u = calloc(n, sizeof *u), sum = 0;
#pragma omp target data map(to : u[0:n])
  {
    u[0] = u[1] = u[2] = u[3] = 1;
#ifdef CORRECT
#pragma omp target update to(u[0:4])
#else
#pragma omp target update to(u[0:2])
#endif
#pragma omp target map(tofrom : sum) /* HERE */
    for (int i = 0; i < n; i++) sum += u[i];
  }
  printf("%d wrong\n", sum != 4);
  free(u);
}

// cpu: warning: kernel main:\d+ uses a stale copy of u\[0:n\]
