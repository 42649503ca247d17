/* A large block given to acc_free while the program's own kernel on the default stream has seconds
   to go stays on the device until that kernel ends, also if the program then does nothing. */
#include "../foreign.h"

int main(void) {
  need_gpu();
  foreign_start();
  void *p = acc_malloc(GIB);
  CHECK(p, "no device memory");
  CU(cuMemcpyHtoD(p, words(MIB, OLD), MIB));
  start_work(DEFAULT_STREAM, p, MIB, 2000);
  acc_free(p);
  CU(cuCtxSynchronize());
  size_t bad = wrong_on_device(result, MIB, OLD);
  EXPECT(!bad, "%zu words of the kernel's result are wrong", bad);
  return failed;
}
