/* Cached memory that lies unused goes back to the driver, and the program is not disturbed by it. */
// run: OUTBOARD_CACHE_KEEP=0 idle
// unchecked
// run: OUTBOARD_CACHE_KEEP=0 kernel
// unchecked
// run: OUTBOARD_CACHE_KEEP=1G kept
#include "check.h"
#include <dlfcn.h>
#include <sys/mman.h>
#define CU(name, ...) ((int (*)())dlsym(cuda, name))(__VA_ARGS__)
enum { N = 32 << 20, MORE_THAN_TWO_PERIODS = 1300000, NON_BLOCKING = 1, GLOBAL = 0, BUFFER_ID = 7 };

static void *cuda;

static int is_held(void *block) {
  unsigned long long id;
  return cuda ? !CU("cuPointerGetAttribute", &id, BUFFER_ID, block) : !msync(block, 1, MS_ASYNC);
}

int main(int argc, char **argv) {
  need_devices();
  cuda = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
  int *flag = omp_target_alloc(sizeof(int), 0), zero = 0, one = 1;
  omp_target_memcpy(flag, &zero, sizeof zero, 0, 0, 0, HOST);
  void *live = omp_target_alloc(N, 0), *block = omp_target_alloc(N, 0), *stream, *graph;
  fill_on(0, live, 1000, 1);
  MUST(is_held(block));
  omp_target_free(block, 0);

  if (!strcmp(argv[1], "kernel")) {
    /* A GPU's usual free stops our calls until kernels end, and this one waits for such a call. */
#pragma omp target nowait is_device_ptr(flag)
    while (!*(volatile int *)flag) {}
    usleep(MORE_THAN_TWO_PERIODS);
    while (is_held(block)) usleep(10000);
    omp_target_memcpy(flag, &one, sizeof one, 0, 0, 0, HOST);
#pragma omp taskwait
  } else if (cuda) {
    MUST(!CU("cuStreamCreate", &stream, NON_BLOCKING) && !CU("cuStreamBeginCapture_v2", stream, GLOBAL));
    usleep(MORE_THAN_TWO_PERIODS);
    MUST(!CU("cuStreamEndCapture", stream, &graph));
  } else {
    usleep(MORE_THAN_TWO_PERIODS);
  }
  int kept = !strcmp(argv[1], "kept");
  while (!kept && is_held(block)) usleep(10000);
  MUST(is_held(block) == kept && holds_on(0, live, 1000, 1));
  return 0;
}
