/* The program's own stream callback, where the driver allows no call, can free device memory: with an
   upload still unaccounted for, and in a block that goes back to the driver. */
// run: LIBOMPTARGET_MEMORY_MANAGER_THRESHOLD=1M
// never: error
// unchecked
/* The checker keeps freed blocks in quarantine. */
#include "../check.h"
#include "cuda.h"

static void release(void *block) { omp_target_free(block, 0); }

int main(void) {
  need_devices();
  for (int round = 0; round < 4; round++) {
    int *block = omp_target_alloc(64 << 20, 0), ordinal;
    MUST(block && (round % 2 || !omp_target_memcpy(block, &round, sizeof round, 0, 0, 0, HOST)));
    CU(cuLaunchHostFunc, NULL, release, block);
    CU(cuStreamSynchronize, NULL);
    omp_target_free(omp_target_alloc(8, 0), 0);
    enum { DEVICE_ORDINAL = 9 };
    CHECK(CU_STATUS(cuPointerGetAttribute, &ordinal, DEVICE_ORDINAL, block), "round %d kept its block", round);
  }
  return 0;
}
