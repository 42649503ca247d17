/* With unified shared memory, kernels use host memory in place unless a map is close. A device that
   cannot is left out, with the reason. */
// needs: 22+
#pragma omp requires unified_shared_memory
#include "check.h"
int global = 1;
#pragma omp declare target(global)

int main(void) {
  if (!omp_get_num_devices()) return 77;
  int *heap = calloc(1, sizeof *heap), copied = 1;
#pragma omp target map(to : heap[0 : 1]) map(close, to : copied)
  *heap = ONE, copied = 5, global += ONE;
  MUST(*heap == 1 && copied == 1 && global == 2);
  MUST(omp_target_is_accessible(heap, sizeof *heap, 0) && omp_get_mapped_ptr(heap, 0) == heap);
  /* Only what has a device copy of its own is present. */
  MUST(!PRESENT(heap));
#pragma omp target data map(close, to : heap[0 : 1])
  MUST(PRESENT(heap) && omp_get_mapped_ptr(heap, 0) != heap);
  MUST(!PRESENT(heap));
  return 0;
}
