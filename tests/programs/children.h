/* For programs that test how a process ends. */
#include "check.h"
#include <sys/wait.h>

/* The status of the child, which is killed and fails the case if it outlasts the time. */
static inline int status_within(pid_t child, int seconds) {
  int status = 0;
  for (int waited = 0; waitpid(child, &status, WNOHANG) != child; waited++) {
    if (waited == 200 * seconds) kill(child, SIGKILL);
    CHECK(waited < 200 * seconds, "the process had not ended after %d s", seconds);
    usleep(5000);
  }
  return status;
}
