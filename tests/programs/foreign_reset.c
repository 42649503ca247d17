/* A program that has freed its OpenMP memory, resets the device and goes on with CUDA alone keeps what
   it then allocates, also at addresses that the runtime once had. */
// needs: gpu
#include "check.h"
#include "foreign.h"
enum { FREED = 8, BLOCKS = 256 };

int main(void) {
  need_devices();
  foreign_context();
  void *gone[FREED], *context, *own[BLOCKS];
  for (int k = 0; k < FREED; k++) MUST(gone[k] = omp_target_alloc(512 * MIB, 0));
  for (int k = 0; k < FREED; k++) omp_target_free(gone[k], 0);
  CU(cuDevicePrimaryCtxReset(0));
  CU(cuDevicePrimaryCtxRetain(&context, 0));
  CU(cuCtxSetCurrent(context));
  unsigned *data = words(4 * KIB, NEW);
  int same = 0, lost = 0, error = 0;
  for (int i = 0; i < BLOCKS; i++) {
    CU(cuMemAlloc(&own[i], 32 * MIB));
    CU(cuMemcpyHtoD(own[i], data, 4 * KIB));
    for (int k = 0; k < FREED; k++) same += own[i] == gone[k];
  }
  printf("%d of the program's blocks start where a freed one did\n", same);
  sleep(4);
  for (int i = 0; i < BLOCKS; i++) {
    int code = cuMemcpyDtoH(data, own[i], 4 * KIB);
    if (code || wrong(data, 4 * KIB, NEW)) lost++, error = code;
  }
  EXPECT(!lost, "%d of the program's blocks are lost; reading the last gave error %d", lost, error);
  _exit(failed); /* The runtime's handles died with the context, so its teardown is left out. */
}
