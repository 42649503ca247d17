/* A correct program ends with no unreachable host memory, so LeakSanitizer and valgrind pass it. */
// flags: -llsan
// needs: -gpu
// own
#include "check.h"

int main(void) {
  need_devices();
  u8 a[100];
  fill(a, sizeof a, 1);
#pragma omp target data map(to : a)
  MUST(holds_mapped(a, sizeof a, 1));
  return 0;
}
