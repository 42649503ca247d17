/* A GPU that cannot reach pageable memory is left out of a program that requires it, with the reason. */
// needs: gpu
// says: is left out: it cannot reach pageable host memory
#pragma omp requires unified_shared_memory
#include "check.h"

int main(void) {
  int on_host = 0;
  if (omp_get_num_devices()) return 77;
#pragma omp target map(from : on_host)
  on_host = omp_is_initial_device();
  MUST(on_host);
  return 0;
}
