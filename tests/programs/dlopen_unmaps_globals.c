/* Unloading a library unmaps its globals, and a library that is still loaded at exit serves the
   program's last handler. */
#include "check.h"
#include <dlfcn.h>
static int (*step)(int);

static void last(void) { MUST(step(0) == 102); }

int main(int argc, char **argv) {
  atexit(last);
  for (int round = 0; round < 3; round++) {
    void *library = dlopen(argv[1], RTLD_NOW);
    CHECK(library, "%s", dlerror());
    int *calls = dlsym(library, "calls");
    step = dlsym(library, "step");
    MUST(need_devices() && step(0) == 101 && PRESENT(calls));
    if (round < 2) MUST(!dlclose(library) && !PRESENT(calls));
  }
  return 0;
}
