/* One thread can load a library whose constructor runs a region while another begins the program's
   first region, also when the program is being profiled or checked. */
// flags: -rdynamic
// own
// unchecked
#include "children.h"
#include <dlfcn.h>
#include <pthread.h>
_Atomic int constructing, constructed;

static void *load(void *path) {
  CHECK(dlopen(path, RTLD_NOW), "%s", dlerror());
  return NULL;
}

static int race(char *path) {
  pthread_t thread;
  MUST(!pthread_create(&thread, NULL, load, path));
  while (!constructing) usleep(1000);
  int remote = 0;
#pragma omp target map(from : remote)
  remote = ONE;
  MUST(remote && !pthread_join(thread, NULL) && constructed);
  return 0;
}

int main(int argc, char **argv) {
  MUST(argc > 1);
  if (getenv("CASE_CHILD")) return race(argv[1]);
  const char *tools[] = {NULL, "OUTBOARD_PROFILE", "OUTBOARD_CHECK"};
  for (size_t t = 0; t < COUNT(tools); t++) {
    pid_t child = fork();
    MUST(child >= 0);
    if (!child) {
      setenv("CASE_CHILD", "1", 1);
      if (tools[t]) setenv(tools[t], "on", 1);
      execv("/proc/self/exe", argv);
      _exit(1);
    }
    printf("with %s\n", tools[t] ? tools[t] : "no tool"), fflush(stdout);
    int status = status_within(child, 5);
    CHECK(status == 0, "it ended with status %#x", status);
  }
  return 0;
}
