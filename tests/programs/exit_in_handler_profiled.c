/* A program whose signal handler calls exit while it offloads ends with that status when it is being
   profiled, wherever the signal finds it. */
// needs: -gpu
// own
// unchecked
#include "children.h"
#include <sys/time.h>
enum { TRIES = 60, STATUS = 42 };

static void leave(int sig) { (void)sig, exit(STATUS); }

static void offload_until_signal(int microseconds) {
  need_devices();
  for (int x = 0;;) {
#pragma omp target map(tofrom : x)
    x += ONE;
    if (x == 100) {
      signal(SIGALRM, leave);
      setitimer(ITIMER_REAL, &(struct itimerval){.it_value = {0, microseconds}}, NULL);
    }
  }
}

int main(int argc, char **argv) {
  if (getenv("CASE_DELAY")) offload_until_signal(atoi(getenv("CASE_DELAY")));
  for (int t = 0; t < TRIES; t++) {
    pid_t child = fork();
    MUST(child >= 0);
    if (!child) {
      char delay[16];
      snprintf(delay, sizeof delay, "%d", 1000 + 37 * t);
      setenv("CASE_DELAY", delay, 1), setenv("OUTBOARD_PROFILE", "on", 1);
      MUST(freopen("/dev/null", "w", stderr));
      execv("/proc/self/exe", argv);
      _exit(1);
    }
    int status = status_within(child, 4);
    CHECK(WIFEXITED(status) && WEXITSTATUS(status) == STATUS, "try %d ended with status %#x", t, status);
  }
  return 0;
}
