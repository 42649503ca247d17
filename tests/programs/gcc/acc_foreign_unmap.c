/* A data region that ends while the program's own kernel on any stream still uses its device
   copy is not reused under that kernel: its result and the next region's data are both intact. */
#include "../foreign.h"

int main(void) {
  need_gpu();
  foreign_start();
  unsigned *old = words(LARGEST, OLD), *new = words(LARGEST, NEW);
  EACH_STREAM(stream) EACH_ROUND(bytes, ms) {
#pragma acc data copyin(old[:bytes / 4])
#pragma acc host_data use_device(old)
    start_work(stream, old, bytes, ms);
#pragma acc data copyin(new[:bytes / 4])
#pragma acc host_data use_device(new)
    expect_both_intact(new, bytes, ms);
  }
  return failed;
}
