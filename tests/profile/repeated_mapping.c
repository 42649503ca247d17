#include "twin.h"

int main(int argc, char **argv) {
  double *work = counting(N), last = 0;
#pragma omp target data if (IS("twin")) map(alloc : work[0:N])
  for (int step = 0; step < STEPS; step++) {
#pragma omp target map(alloc : work[0:N]) map(from : last) // finds: repeated_mapping work[0:N] 9
    {
      work[0] = step;
      for (int i = 1; i < N; i++) work[i] = work[i - 1] + 1;
      last = work[N - 1];
    }
  }
  CHECK(last == STEPS + N - 2);
}
