/* omp_calloc gives zeros from every allocator, also in memory that was dirty a moment ago. libomp's own
   would write a GPU's memory from the host. */
// run:
// own
// check:
#include "check.h"

static int zeros_on(int device, const u8 *p, size_t n) {
  int zeros = 1;
#pragma omp target device(device) is_device_ptr(p) map(tofrom : zeros) if (device != HOST)
  for (size_t i = 0; i < n; i++) zeros &= !p[i];
  return zeros;
}

int main(void) {
  need_devices();
  int dev = omp_get_default_device();
  const omp_allocator_handle_t allocators[] = {llvm_omp_target_device_mem_alloc, llvm_omp_target_shared_mem_alloc,
                                               llvm_omp_target_host_mem_alloc, omp_default_mem_alloc};
  for (size_t a = 0; a < COUNT(allocators); a++)
    for (size_t n = 3; n < 200000; n *= 13)
      for (int round = 0; round < 4; round++) {
        int where = a ? HOST : dev, is_aligned = round >= 2 && (a == 0 || a == 3);
        u8 *p = is_aligned ? omp_aligned_calloc(8192, n, 5, allocators[a]) : omp_calloc(n, 5, allocators[a]);
        CHECK(p && zeros_on(where, p, 5 * n), "allocator %zu, %zu bytes", a, 5 * n);
        MUST(!is_aligned || (uintptr_t)p % 8192 == 0);
        fill_on(where, p, 5 * n, 1);
        omp_free(p, allocators[a]);
      }
  MUST(!omp_calloc(0, 8, llvm_omp_target_device_mem_alloc));

  omp_alloctrait_t gives_null = {omp_atk_fallback, omp_atv_null_fb};
  omp_allocator_handle_t careful = omp_init_allocator(omp_const_mem_space, 1, &gives_null);
  MUST(!omp_calloc(SIZE_MAX / 2 + 2, 2, careful));
  omp_destroy_allocator(careful);
  return 0;
}
