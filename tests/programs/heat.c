#include <stdio.h>
#include <stdlib.h>

int main(void) {
  int n = 64;
  double *u = calloc(n, sizeof *u), *v = calloc(n, sizeof *v);
#pragma omp target data map(tofrom : u[0:n]) map(to : v[0:n])
  for (int step = 0; step < 100; step++) {
    u[0] = step; /* the left end warms up */
#pragma omp target teams distribute parallel for
    for (int i = 1; i < n - 1; i++) v[i] = (u[i - 1] + u[i + 1]) / 2;
#pragma omp target teams distribute parallel for
    for (int i = 1; i <= n; i++) u[i] = v[i];
  }
  printf("%.2f\n", u[5]);
}

/* The case that docs/checking.md walks through, with its two mistakes. */
// flags: -g
// check:
// fails
// says: warning: kernel main:10 uses a stale copy of u\[0:n\] \(512 bytes\)
// says: error: kernel main:12 wrote past the end of u\[0:n\] \(512 bytes\)\n.*\n +it changed bytes 512 to 51[79]
// says: check found 1 error and 1 warning
