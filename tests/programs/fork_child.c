/* A child forked before the first use of a device can use one. A later child is told why it cannot. */
// also: gcc
// says: forked after its parent first used a device
// own
#include "check.h"
#include <sys/wait.h>

static int child_succeeds(void (*work)(void)) {
  int status;
  pid_t child = fork();
  if (!child) work(), exit(0);
  MUST(waitpid(child, &status, 0) == child);
  return status == 0;
}

static void use_a_device(void) { MUST(need_devices() >= 1); }

#ifdef __clang__
static omp_interop_t inherited = omp_interop_none;
static void use_the_interop(void) {
#pragma omp interop use(inherited)
}
#endif

int main(void) {
  MUST(child_succeeds(use_a_device));
  need_devices();
  MUST(!child_succeeds(use_a_device));
  need_devices();
#ifdef __clang__
#pragma omp interop init(targetsync : inherited)
  MUST(!child_succeeds(use_the_interop));
  use_the_interop();
#endif
  return 0;
}
