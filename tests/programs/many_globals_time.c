/* Loading an image on a device takes time in proportion to its declare target variables: a library
   with four times as many as the program takes less than eight times as long. */
// It compares processor time, which on a GPU would be mostly the driver's.
// needs: cpu
// unchecked
#include "check.h"
#include <dlfcn.h>
#include <time.h>
#define TIMES4(p) int p##0 = 1, p##1 = 1, p##2 = 1, p##3 = 1;
#define TIMES32(p) TIMES4(p##0) TIMES4(p##1) TIMES4(p##2) TIMES4(p##3) TIMES4(p##4) TIMES4(p##5) TIMES4(p##6) TIMES4(p##7)
#define TIMES256(p) TIMES32(p##0) TIMES32(p##1) TIMES32(p##2) TIMES32(p##3) TIMES32(p##4) TIMES32(p##5) TIMES32(p##6) TIMES32(p##7)
#define TIMES2048(p) TIMES256(p##0) TIMES256(p##1) TIMES256(p##2) TIMES256(p##3) TIMES256(p##4) TIMES256(p##5) TIMES256(p##6) TIMES256(p##7)
#pragma omp begin declare target
TIMES2048(own)
#pragma omp end declare target

static double cpu_ms(void) {
  struct timespec t;
  clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &t);
  return t.tv_sec * 1e3 + t.tv_nsec / 1e6;
}

static int own_first(int dev) {
  int got = 0;
#pragma omp target device(dev) map(from : got)
  got = own0000 + own7773 + ONE;
  return got;
}

/* The least time that a first region takes on any device. */
static double cost(int (*first)(int)) {
  double least = 1e9;
  for (int d = 0; d < omp_get_num_devices(); d++) {
    double start = cpu_ms();
    MUST(first(d) == 3);
    double took = cpu_ms() - start;
    if (took < least) least = took;
  }
  return least;
}

int main(int argc, char **argv) {
  watchdog();
  MUST(argc > 1 && omp_get_num_devices() > 0);
  double small = cost(own_first);
  void *lib = dlopen(argv[1], RTLD_NOW);
  CHECK(lib, "%s", dlerror());
  int (*first)(int) = (int (*)(int))dlsym(lib, "first");
  MUST(first);
  double large = cost(first);
  CHECK(large <= 8 * small + 10, "%.1f ms for 2048 variables, %.1f ms for 8192", small, large);
  return 0;
}
