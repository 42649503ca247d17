/* With self maps a kernel works on the host's own variables, on a GPU that can reach pageable memory. */
// needs: -12 -13 -14
// explains: reached from the device|requires self_maps
#pragma omp requires self_maps
#include "../check.h"
#include "cuda.h"

int main(void) {
  int reaches = cuda_attribute(CU_REACHES_PAGEABLE_MEMORY), cell = 0, *seen = NULL;
  watchdog();
  MUST((omp_get_num_devices() > 0) == reaches);
#pragma omp target map(to : cell) map(from : seen)
  cell = 1 + ONE, seen = &cell;
  MUST(cell == 1 + reaches && seen == &cell);
  if (reaches) puts("reached from the device");
  return 0;
}
