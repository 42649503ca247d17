/* Small long-lived allocations made between large short-lived ones do not keep the large ones' memory:
   after an idle second the process holds at most 1 GiB more of the card than is live. */
// needs: gpu
// alone
#include "check.h"
#include "foreign.h"
enum { ROUNDS = 16 };

int main(void) {
  need_devices();
  foreign_context();
  static const size_t sizes[] = {4 * KIB, 512 * KIB, 2 * MIB};
  size_t before = free_bytes(), live = 0;
  for (size_t s = 0; s < COUNT(sizes); s++) {
    for (int round = 0; round < ROUNDS; round++) {
      void *large = omp_target_alloc(4 * GIB, 0);
      MUST(large);
      omp_target_free(large, 0);
      MUST(omp_target_alloc(sizes[s], 0));
      live += sizes[s];
    }
    usleep(1250000);
    long held = (long)(before - free_bytes());
    printf("survivors of %zu KiB: %.1f MiB live, %ld MiB held\n", sizes[s] / KIB, (double)live / MIB, held / (long)MIB);
    EXPECT(held <= (long)(live + GIB), "over 1 GiB more is held than is live");
  }
  return failed;
}
