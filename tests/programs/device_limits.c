/* LIBOMPTARGET_HEAP_SIZE and LIBOMPTARGET_STACK_SIZE reach the device. */
// needs: gpu
// run: LIBOMPTARGET_HEAP_SIZE=256M LIBOMPTARGET_STACK_SIZE=40000
// run:
// fails
// says: the device's heap is too small
#include "check.h"

#pragma omp begin declare target
__attribute__((noinline, optnone)) static int depth(int n) {
  volatile int frame[32];
  frame[n % 32] = 1;
  return n ? depth(n - 1) + frame[n % 32] : 0;
}
#pragma omp end declare target

int main(int argc, char **argv) {
  need_devices();
  int got = 0;
#pragma omp target map(from : got)
  {
    volatile u8 *block = malloc(64 << 20);
    if ((got = block != NULL)) block[0] = 1;
    free((void *)block);
  }
  CHECK(got, "the device's heap is too small");
#pragma omp target map(from : got)
  got = depth(99 + argc);
  MUST(got == 100);
  return 0;
}
