/* Many tiny kernels and small read-backs, beside one wasted copy that is too small to matter. */
#include "twin.h"

int main(void) {
  double *a = counting(N), spare[16] = {0};
#pragma omp target enter data map(to : a[0:N], spare)
  for (int round = 0; round < 5000; round++) {
#pragma omp target // line: left
    a[0] += 1;
#pragma omp target // line: right
    a[1] += 1;
#pragma omp target update from(a[0:2]) // line: read
  }
  CHECK(a[0] == 5000 && a[1] == 5001);
}
