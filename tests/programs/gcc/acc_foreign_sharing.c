/* Another thread's CUDA work on data that a region has mapped: see sharing.h. */
#include "../foreign.h"
#include "sharing.h"

static void region(volatile int *signal) {
#pragma acc serial copy(first, second) deviceptr(signal)
  {
    while (!*signal) {}
    for (int i = 0; i < N; i++) first[i] += 1 + (((volatile unsigned *)second)[i] == 1);
  }
}
static int is_mapped(void) { return acc_is_present(second, BYTES); }
static void *hold(void) { return acc_copyin(second, BYTES); }
static void update(void) { acc_update_self(second, BYTES); }
static void let_go(void) { acc_delete(second, BYTES); }

int main(void) { return alarm(20), need_gpu(), share(); }
