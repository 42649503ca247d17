/* With deferred waits, another library and the program's output see a region's results at once. */
// needs: gpu
// run: OUTBOARD_DEFER_WAITS=on mapped
// run: OUTBOARD_DEFER_WAITS=on used
// run: OUTBOARD_DEFER_WAITS=on allocated
// run: OUTBOARD_DEFER_WAITS=on argument
// run: OUTBOARD_DEFER_WAITS=on unmapped
// run: OUTBOARD_DEFER_WAITS=on member
#include "check.h"
#include "foreign.h"
#define IS(name) (!strcmp(argv[1], name))
#define SLOWLY(p) { long before = *(p); for (volatile int i = 0; i < 300000; i++) {} *(p) = before + 1; }

int main(int argc, char **argv) {
  need_devices();
  foreign_context();
  long count = 0, *p = &count, *address;
#pragma omp target enter data map(to : count)
  if (IS("mapped")) address = mapped(p);
  else if (IS("used")) {
#pragma omp target data use_device_ptr(p)
    address = p;
  } else if (IS("allocated")) address = omp_target_alloc(sizeof count, 0);
  else CU(cuMemAlloc((void **)&address, sizeof count));
  CU(cuMemcpyHtoD(address, &count, sizeof count));
  CU(cuCtxSynchronize());
  struct { int pad; long *address; } holder = {0, address};
  for (long expected = 1; expected <= 4; expected++) {
    if (IS("mapped") || IS("used")) {
#pragma omp target
      SLOWLY(p)
    } else if (IS("member")) {
#pragma omp target firstprivate(holder)
      SLOWLY(holder.address)
    } else if (IS("unmapped")) {
#pragma omp target
      SLOWLY(address)
    } else {
#pragma omp target is_device_ptr(address)
      SLOWLY(address)
    }
    long seen = 0;
    CU(cuMemcpyDtoH(&seen, address, sizeof seen));
    CHECK(seen == expected, "%ld, not %ld", seen, expected);
  }
  return 0;
}
