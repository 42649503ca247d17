/* Many pending nowait regions all run when the address space is limited to 1.5 GiB more than the
   program had with one of them. */
// needs: -gpu
#include "check.h"
#include <sys/resource.h>
enum { REGIONS = 128 };
static int done[REGIONS][64];

static void run(int regions) {
  memset(done, 0, sizeof done);
  for (int r = 0; r < regions; r++) {
    int *mine = done[r];
#pragma omp target nowait map(from : mine[0 : 1])
    { usleep(50000); mine[0] = ONE; }
  }
#pragma omp taskwait
  for (int r = 0; r < regions; r++) CHECK(done[r][0], "region %d did not run on the device", r);
}

int main(int argc, char **argv) {
  /* Each arena of malloc reserves 64 MiB, and their number follows the machine's cores. */
  if (!getenv("MALLOC_ARENA_MAX")) {
    setenv("MALLOC_ARENA_MAX", "1", 1);
    execv("/proc/self/exe", argv);
  }
  need_devices();
  run(1);
  long pages = 0;
  FILE *f = fopen("/proc/self/statm", "r");
  MUST(f && fscanf(f, "%ld", &pages) == 1 && !fclose(f));
  rlim_t most = pages * sysconf(_SC_PAGESIZE) + (1536ul << 20);
  MUST(!setrlimit(RLIMIT_AS, &(struct rlimit){most, most}));
  run(REGIONS);
  return 0;
}
