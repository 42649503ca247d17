/* When malloc itself aborts in a kernel on the CPU device, with its lock held, a program that is being
   checked dies of that signal promptly. */
// needs: -gpu
// own
// unchecked
#include "children.h"
#include <pthread.h>
#include <sys/resource.h>

static void *idle(void *unused) { return pause(), unused; }

static void free_twice(void) {
  need_devices();
  pthread_t thread; /* malloc takes its lock only when there is a second thread */
  MUST(!pthread_create(&thread, NULL, idle, NULL));
#pragma omp target
  {
    void *volatile block = malloc(5000), *volatile next = malloc(5000);
    free(block), free(block), free(next);
  }
  _exit(0);
}

int main(int argc, char **argv) {
  if (getenv("CASE_CHILD")) free_twice();
  pid_t child = fork();
  MUST(child >= 0);
  if (!child) {
    setenv("CASE_CHILD", "1", 1), setenv("OUTBOARD_CHECK", "on", 1);
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    execv("/proc/self/exe", argv);
    _exit(1);
  }
  int status = status_within(child, 8);
  CHECK(WIFSIGNALED(status) && WTERMSIG(status) == SIGABRT, "it ended with status %#x", status);
  return 0;
}
