/* When no more threads can be started, as under `ulimit -u`, large copies and nowait regions still work. */
// flags: -rdynamic
// needs: -gpu
// run: OUTBOARD_CPU_STAGING=on OUTBOARD_COPY_THREADS=3 OUTBOARD_CACHE_KEEP=0
#define _GNU_SOURCE
#include "check.h"
#include "no_threads.h"
enum { BYTES = 16 << 20, REGIONS = 40 };

int main(void) {
  is_refusing = 1;
  need_devices();
  u8 *data = malloc(BYTES);
  fill(data, BYTES, 1);
#pragma omp target map(tofrom : data[0 : BYTES])
  data[0] += ONE;
  data[0]--;
  MUST(holds(data, BYTES, 1));
  static int done[REGIONS][64];
  for (int r = 0; r < REGIONS; r++) {
    int *mine = done[r];
#pragma omp target nowait map(from : mine[0 : 1])
    mine[0] = ONE;
  }
#pragma omp taskwait
  for (int r = 0; r < REGIONS; r++) MUST(done[r][0]);
  return 0;
}
