/* A program is a list of cases, and runs the one that its first argument names. */
#define CHECK_NO_REGIONS
#include "../programs/check.h"
#include "mock.h"
#include <dlfcn.h>
#include <pthread.h>

/* The release of libgomp that the test is meant for. */
#define LIBGOMP atoi(getenv("LIBGOMP"))

struct test_case { const char *name; void (*run)(void); };
#define CASE(name) {#name, name}
#define CASES(...)                                                             \
  int main(int argc, char **argv) {                                            \
    const struct test_case cases[] = {__VA_ARGS__};                            \
    watchdog();                                                                \
    for (size_t i = 0; i < COUNT(cases); i++)                                  \
      if (!strcmp(argv[1], cases[i].name)) return cases[i].run(), 0;           \
    CHECK(0, "no case %s", argv[1]);                                           \
  }

#define ALL_ARE(array, count, want)                                            \
  for (long i = 0; i < (long)(count); i++) CHECK((array)[i] == (want), "element %ld is %ld, not %ld", i, (long)(array)[i], (long)(want))
