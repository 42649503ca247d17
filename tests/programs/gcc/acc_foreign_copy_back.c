/* The copy back at the end of a data region sees what the program's own kernel on the default stream
   writes, though the program does not wait for that kernel. */
#include "../foreign.h"

int main(void) {
  need_gpu();
  foreign_start();
  CU(cuMemcpyHtoD(result, words(LARGEST, NEW), LARGEST));
  CU(cuCtxSynchronize());
  EACH_ROUND(bytes, ms) {
    unsigned *data = words(bytes, OLD);
#pragma acc data copy(data[:bytes / 4])
#pragma acc host_data use_device(data)
    {
      late_copy(DEFAULT_STREAM, data, result, bytes, ms);
      if (!ms) CU(cuCtxSynchronize());
    }
    size_t stale = wrong(data, bytes, NEW);
    EXPECT(!stale, "%zu KiB, work of %d ms: %zu of %zu words came back stale", bytes / KIB, ms, stale, bytes / 4);
    CU(cuCtxSynchronize());
    free(data);
  }
  return failed;
}
