/* A child forked before the first use of a device can use one. A later child is told why it cannot use
   a GPU, or a CPU device on which its parent had a queue in use. */
// also: gcc
// says: forked (after its parent first used a device|while its parent had work on the device)
// own
#include "check.h"
#include <sys/wait.h>
#ifdef __clang__
const char *omp_get_uid_from_device(int) __attribute__((weak));
#endif

static int child_succeeds(void (*work)(void)) {
  int status;
  pid_t child = fork();
  if (!child) work(), exit(0);
  MUST(waitpid(child, &status, 0) == child);
  return status == 0;
}

static int is_cpu(void) {
#ifdef __clang__
  return !strncmp(omp_get_uid_from_device(0), "CPU", 3);
#else
  return 0;
#endif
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
  MUST(child_succeeds(use_a_device) == is_cpu());
  need_devices();
#ifdef __clang__
#pragma omp interop init(targetsync : inherited)
  MUST(!child_succeeds(use_the_interop));
  use_the_interop();
#endif
  return 0;
}
