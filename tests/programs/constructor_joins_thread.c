/* A library's constructor, run by dlopen, can start a thread that runs one of the program's regions,
   and wait for it. */
// flags: -rdynamic
#include "check.h"
#include <dlfcn.h>
static int ran;

void *offload(void *unused) {
  int remote = 0;
#pragma omp target map(from : remote)
  remote = ONE;
  ran += remote;
  return unused;
}

int main(int argc, char **argv) {
  need_devices();
  MUST(argc > 1);
  offload(NULL);
  CHECK(dlopen(argv[1], RTLD_NOW), "%s", dlerror());
  MUST(ran == 2);
  return 0;
}
