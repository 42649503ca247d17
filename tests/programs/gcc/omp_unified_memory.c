/* A program that requires unified shared memory gets a GPU exactly if that can reach pageable memory,
   and libgomp can do without copies. */
// needs: -12
// explains: reached from the device|requires unified_shared_memory
#pragma omp requires unified_shared_memory
#include "../check.h"
#include "cuda.h"

int main(void) {
  int reaches = __GNUC__ >= 15 && cuda_attribute(CU_REACHES_PAGEABLE_MEMORY), *cell = calloc(1, sizeof *cell);
  watchdog();
  MUST((omp_get_num_devices() > 0) == reaches);
#pragma omp target is_device_ptr(cell)
  *cell = 1 + ONE;
  MUST(*cell == 1 + reaches);
  if (reaches) puts("reached from the device");
  return 0;
}
