/* The copy back at the end of a data region sees what the program's own kernel on the default stream
   writes, though the program does not wait for that kernel. */
#include "../check.h"
#include "../foreign.h"

int main(void) {
  need_devices();
  foreign_start();
  CU(cuMemcpyHtoD(result, words(LARGEST, NEW), LARGEST));
  CU(cuCtxSynchronize());
  EACH_ROUND(bytes, ms) {
    unsigned *data = words(bytes, OLD);
#pragma omp target data map(tofrom : data[:bytes / 4]) use_device_ptr(data)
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
