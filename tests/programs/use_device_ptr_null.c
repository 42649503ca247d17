/* With `fb_nullify`, a pointer to what is not mapped becomes null. */
// needs: 23+
// flags: -fopenmp-version=61
#include "check.h"

int main(void) {
  need_devices();
  int mapped[8], unmapped[8], *to_mapped = mapped + 2, *to_unmapped = unmapped + 2;
#pragma omp target data map(alloc : mapped)
  {
#pragma omp target data use_device_ptr(fb_nullify : to_mapped, to_unmapped)
    MUST(to_mapped == (int *)omp_get_mapped_ptr(mapped, 0) + 2 && to_unmapped == NULL);
#pragma omp target data use_device_ptr(fb_preserve : to_unmapped)
    MUST(to_unmapped == unmapped + 2);
  }
  return 0;
}
