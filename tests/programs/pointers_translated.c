/* Zero-length sections and use_device_ptr and use_device_addr give the device's address for a mapped
   pointer, also one that lies before its section, and leave any other pointer as it is. */
#include "check.h"
enum { N = 64 };

int main(void) {
  need_devices();
  int dev = omp_get_default_device(), a[N] = {0}, other[N], *p = a, *stray = other;
  uintptr_t seen = 0;
#pragma omp target data map(tofrom : p[16 : 8])
  {
    int *device = mapped(a + 16);
#pragma omp target map(from : seen)
    p[17] = ONE, seen = (uintptr_t)stray;
    MUST(seen == (uintptr_t)other);
#pragma omp target data use_device_ptr(p, stray)
    MUST(p + 16 == device && stray == other);
  }
  MUST(a[17] == 1);
#pragma omp target data map(to : a)
  {
    int *device = mapped(a);
#pragma omp target data use_device_addr(a)
    MUST(&a[0] == device);
  }

  int *memory = omp_target_alloc(2 * sizeof a, dev);
  MUST(memory && !omp_target_associate_ptr(a, memory, sizeof a, sizeof a, dev) && mapped(a) == memory + N);
#pragma omp target map(tofrom : a)
  a[0] = 3 * ONE;
#pragma omp target exit data map(delete : a)
  MUST(a[0] == 0 && PRESENT(a));
#pragma omp target update from(a[0 : 1])
  MUST(a[0] == 3 && !omp_target_disassociate_ptr(a, dev) && !PRESENT(a) && omp_target_disassociate_ptr(a, dev));
  omp_target_free(memory, dev);
  return 0;
}
