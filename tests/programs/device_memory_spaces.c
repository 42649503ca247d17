/* OpenMP 6.0's allocators of a device's memory spaces give memory that the right sides can use, with
   the traits that were asked for, or say why not. */
// run:
// own
// says: omp_alloc: its preferred_device, 77, has no access
// says: omp_alloc: the traits pool_size and allocator_fb are not served
// run: abort
// own
// fails
// says: fallback is abort_fb
#include "check.h"
enum { N = 5000 };

/* libomp has had these since release 21. */
extern omp_memspace_handle_t omp_get_device_memspace(int, omp_memspace_handle_t) __attribute__((weak));
extern omp_memspace_handle_t omp_get_device_and_host_memspace(int, omp_memspace_handle_t) __attribute__((weak));

/* The keys of omp_atk_pinned and omp_atk_preferred_device. An older omp.h lacks the second. */
enum { PINNED = 7, PREFERRED = 10 };

static int works(int dev, omp_memspace_handle_t space, int host_too, int key, omp_uintptr_t value) {
  omp_alloctrait_t traits[] = {{omp_atk_alignment, 1 << 16}, {key, value}};
  MUST(space);
  omp_allocator_handle_t allocator = omp_init_allocator(space, key ? 2 : 1, traits);
  for (int round = 0; round < 2; round++) {
    u8 *p = omp_calloc(N, 1, allocator), back[N], zeros[N] = {0};
    if (!p) return omp_destroy_allocator(allocator), 0;
    MUST((uintptr_t)p % (1 << 16) == 0);
    MUST(!omp_target_memcpy(back, p, N, 0, 0, HOST, dev) && !memcmp(back, zeros, N));
    fill_on(dev, p, N, 1);
    MUST(holds_on(host_too ? HOST : dev, p, N, 1));
    omp_free(p, allocator);
  }
  return omp_destroy_allocator(allocator), 1;
}

int main(int argc, char **argv) {
  if (!omp_get_device_memspace) return 77;
  int dev = need_devices() - 1;
  omp_memspace_handle_t own = omp_get_device_memspace(dev, omp_default_mem_space);
  omp_memspace_handle_t both = omp_get_device_and_host_memspace(dev, omp_default_mem_space);
  if (argc > 1) {
    omp_alloctrait_t aborts = {omp_atk_fallback, omp_atv_abort_fb};
    return omp_alloc(1ul << 46, omp_init_allocator(own, 1, &aborts)), 0;
  }
  MUST(works(dev, own, 0, 0, 0) && works(dev, own, 0, PREFERRED, dev));
  MUST(works(dev, both, 1, 0, 0) && works(dev, both, 1, PINNED, omp_atv_true));
  MUST(works(dev, both, 1, PREFERRED, dev) && works(dev, both, 1, PREFERRED, HOST));
  MUST(works(dev, omp_get_device_and_host_memspace(dev, omp_const_mem_space), 1, 0, 0));
  MUST(!works(dev, both, 1, PREFERRED, 77) && !works(dev, own, 0, omp_atk_pool_size, 1 << 20));
  MUST(!omp_get_device_memspace(dev, omp_low_lat_mem_space));
  return 0;
}
