/* A process whose only thread calls pthread_exit ends, also after it held much device memory. */
// needs: -gpu
#include "children.h"
#include <pthread.h>

int main(int argc, char **argv) {
  if (getenv("CASE_CHILD")) {
    need_devices();
    void *p = omp_target_alloc(1 << 30, 0);
    MUST(p);
    omp_target_free(p, 0);
    pthread_exit(NULL);
  }
  pid_t child = fork();
  MUST(child >= 0);
  if (!child) {
    setenv("CASE_CHILD", "1", 1);
    execv("/proc/self/exe", argv);
    _exit(1);
  }
  int status = status_within(child, 6);
  CHECK(status == 0, "it ended with status %#x", status);
  return 0;
}
