/* A large block given to omp_target_free while the program's own kernel on the default stream has seconds
   to go stays on the device until that kernel ends, also if the program then does nothing. */
// needs: gpu
// also: gcc
#include "check.h"
#include "foreign.h"

int main(void) {
  need_devices();
  foreign_start();
  void *p = omp_target_alloc(GIB, 0);
  CHECK(p, "no device memory");
  CU(cuMemcpyHtoD(p, words(MIB, OLD), MIB));
  start_work(DEFAULT_STREAM, p, MIB, 2000);
  omp_target_free(p, 0);
  CU(cuCtxSynchronize());
  size_t bad = wrong_on_device(result, MIB, OLD);
  EXPECT(!bad, "%zu words of the kernel's result are wrong", bad);
  return failed;
}
