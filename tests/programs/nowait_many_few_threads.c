/* The number of threads does not grow with the number of pending nowait regions, so that a limit on
   processes does not end the program. */
// needs: -gpu
#include "check.h"
enum { REGIONS = 200, ALLOWED = 48 };
static int done[REGIONS][64];

static int threads(void) {
  char line[256];
  int n = 0;
  FILE *f = fopen("/proc/self/status", "r");
  MUST(f);
  while (!n && fgets(line, sizeof line, f)) sscanf(line, "Threads: %d", &n);
  fclose(f);
  return n;
}

int main(void) {
  need_devices();
  for (int r = 0; r < REGIONS; r++) {
    int *mine = done[r];
#pragma omp target nowait map(from : mine[0 : 1])
    { usleep(100000); mine[0] = ONE; }
  }
  int most = 0;
  for (int look = 0; look < 50; look++) {
    int now = threads();
    if (now > most) most = now;
    usleep(10000);
  }
#pragma omp taskwait
  for (int r = 0; r < REGIONS; r++) CHECK(done[r][0], "region %d did not run on the device", r);
  CHECK(most <= ALLOWED + sysconf(_SC_NPROCESSORS_ONLN), "%d threads for %d regions", most, REGIONS);
  return 0;
}
