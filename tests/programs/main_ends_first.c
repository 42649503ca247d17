/* A thread that outlives main can run the first region, and load a library. The process ends with it. */
// needs: -gpu
// run:
// says: ^done
// run: OUTBOARD_PROFILE=on
// says: Profile of main_ends_first
// own
#include "check.h"
#include <dlfcn.h>
#include <pthread.h>
static pthread_t first;

static void *work(void *path) {
  MUST(!pthread_join(first, NULL));
  need_devices();
  void *library = dlopen(path, RTLD_NOW);
  CHECK(library, "%s", dlerror());
  MUST(((int (*)(int))dlsym(library, "step"))(0) == 101);
  puts("done");
  return NULL;
}

int main(int argc, char **argv) {
  pthread_t thread;
  first = pthread_self();
  MUST(!pthread_create(&thread, NULL, work, argv[1]));
  pthread_exit(NULL);
}
