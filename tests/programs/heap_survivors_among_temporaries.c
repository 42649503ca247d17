/* Results of a few MiB that are kept while large temporaries of many sizes come and go do not keep the
   temporaries' memory: after an idle second the process holds at most 1 GiB more of the card than is live. */
// needs: gpu
// alone
#include "check.h"
#include "foreign.h"
enum { STEPS = 64, TEMPORARIES = 6 };

int main(void) {
  need_devices();
  foreign_context();
  size_t before = free_bytes(), live = 0;
  uint64_t state = 1;
  void *temporaries[TEMPORARIES] = {0};
  for (int step = 0; step < STEPS; step++) {
    void **slot = &temporaries[rnd(&state, TEMPORARIES)];
    omp_target_free(*slot, 0);
    size_t kept = (2 + rnd(&state, 7)) * MIB;
    MUST(omp_target_alloc(kept, 0));
    live += kept;
    MUST(*slot = omp_target_alloc((256 + rnd(&state, 1792)) * MIB, 0));
  }
  for (int k = 0; k < TEMPORARIES; k++) omp_target_free(temporaries[k], 0);
  usleep(1250000);
  long held = (long)(before - free_bytes());
  printf("%zu MiB live, %ld MiB held\n", live / MIB, held / (long)MIB);
  EXPECT(held <= (long)(live + GIB), "over 1 GiB more is held than is live");
  return failed;
}
