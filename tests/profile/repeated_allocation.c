#include "twin.h"

int main(int argc, char **argv) {
  int device = omp_get_default_device();
  double *work = NULL, last = 0;
  for (int step = 0; step < STEPS; step++) {
    if (!work) work = omp_target_alloc(N * sizeof *work, device); // finds: repeated_allocation - 9
#pragma omp target is_device_ptr(work) map(from : last)
    last = work[N - 1] = step;
    if (!IS("twin")) omp_target_free(work, device), work = NULL;
  }
  omp_target_free(work, device);
  CHECK(last == STEPS - 1);
}
