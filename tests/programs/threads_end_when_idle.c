/* The threads that large copies and a full cache have started are gone after a pause, and come again. */
// run: OUTBOARD_CPU_STAGING=on OUTBOARD_COPY_THREADS=3 OUTBOARD_CACHE_KEEP=4M
// own
// unchecked
#include "check.h"
#include <glob.h>
enum { BYTES = 8 << 20 };

static int threads_named(const char *wanted) {
  glob_t found;
  int count = 0;
  MUST(!glob("/proc/self/task/*/comm", 0, NULL, &found));
  for (size_t i = 0; i < found.gl_pathc; i++) {
    char name[32] = "";
    FILE *file = fopen(found.gl_pathv[i], "r");
    if (file) count += fgets(name, sizeof name, file) && !strncmp(name, wanted, strlen(wanted)), fclose(file);
  }
  return globfree(&found), count;
}

static void await_threads(const char *name, int count) {
  for (int waited = 0; threads_named(name) != count; usleep(10000))
    CHECK(++waited < 800, "%d threads named %s, and not %d", threads_named(name), name, count);
}

int main(void) {
  need_devices();
  u8 *data = malloc(BYTES);
  for (int round = 1; round <= 2; round++) {
    fill(data, BYTES, round);
#pragma omp target enter data map(to : data[0 : BYTES])
    await_threads("outboard-copy", 2), await_threads("outboard-trim", 1);
    memset(data, 0, BYTES);
#pragma omp target exit data map(from : data[0 : BYTES])
    MUST(holds(data, BYTES, round));
    omp_pause_resource(omp_pause_soft, 0);
    await_threads("outboard-copy", 0), await_threads("outboard-trim", 0);
  }
  return 0;
}
