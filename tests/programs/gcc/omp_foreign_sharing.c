/* Another thread's CUDA work on data that a region has mapped: see sharing.h. */
#include "../check.h"
#include "../foreign.h"
#include "sharing.h"

static void region(volatile int *signal) {
#pragma omp target map(tofrom : first, second) is_device_ptr(signal)
  {
    while (!*signal) {}
    for (int i = 0; i < N; i++) first[i] += 1 + (((volatile unsigned *)second)[i] == 1);
  }
}
static int is_mapped(void) { return PRESENT(second); }
static void *hold(void) {
#pragma omp target enter data map(to : second)
  return mapped(second);
}
static void update(void) {
#pragma omp target update from(second)
}
static void let_go(void) {
#pragma omp target exit data map(release : second)
}

int main(void) { return need_devices(), share(); }
