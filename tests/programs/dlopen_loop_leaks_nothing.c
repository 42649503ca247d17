/* Loading, using and unloading a library again and again takes no more memory and no more descriptors. */
// needs: -gpu
// own
// unchecked
#include "check.h"
#include <dlfcn.h>
#include <malloc.h>
/* The smallest block, leaked in every round, would take 32 bytes each. */
enum { ROUNDS = 600, ALLOWED_BYTES = 16 * ROUNDS };

static void cycle(const char *path, int rounds) {
  while (rounds--) {
    void *library = dlopen(path, RTLD_NOW);
    CHECK(library, "%s", dlerror());
    MUST(((int (*)(int))dlsym(library, "step"))(0) == 101 && !dlclose(library));
  }
}

static int lowest_free_descriptor(void) {
  int descriptor = dup(0);
  return close(descriptor), descriptor;
}

int main(int argc, char **argv) {
  if (!getenv("CASE_RESTARTED")) {
    /* What lies in malloc's own cache would count as used. */
    setenv("GLIBC_TUNABLES", "glibc.malloc.tcache_count=0", 1), setenv("CASE_RESTARTED", "1", 1);
    MUST(!execv("/proc/self/exe", argv));
  }
  need_devices();
  cycle(argv[1], 100);
  long before = mallinfo2().uordblks, descriptor = lowest_free_descriptor();
  cycle(argv[1], ROUNDS);
  long grown = mallinfo2().uordblks - before;
  CHECK(grown < ALLOWED_BYTES, "%ld bytes more after %d rounds", grown, ROUNDS);
  MUST(lowest_free_descriptor() == descriptor);
  return 0;
}
