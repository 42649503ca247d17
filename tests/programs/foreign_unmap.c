/* A mapping that ends while the program's own kernel on any stream still uses its device copy
   is not reused under that kernel: its result and the next mapping's data are both intact. */
// needs: gpu
// also: gcc
#include "check.h"
#include "foreign.h"

int main(void) {
  need_devices();
  foreign_start();
  unsigned *old = words(LARGEST, OLD), *new = words(LARGEST, NEW);
  EACH_STREAM(stream) EACH_ROUND(bytes, ms) {
#pragma omp target data map(to : old[:bytes / 4]) use_device_ptr(old)
    start_work(stream, old, bytes, ms);
#pragma omp target data map(to : new[:bytes / 4]) use_device_ptr(new)
    expect_both_intact(new, bytes, ms);
  }
  return failed;
}
