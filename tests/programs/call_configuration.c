/* Launch configurations nest, belong to their thread, and a launch of no kernel is refused. */
// says: llvmLaunchKernel: no library has registered
#include "check.h"
#include <dlfcn.h>

typedef struct { unsigned x, y, z; } Extent;

int main(void) {
  need_devices();
  unsigned (*push)(Extent, Extent, size_t, void *) = dlsym(RTLD_DEFAULT, "__llvmPushCallConfiguration");
  unsigned (*pop)(Extent *, Extent *, size_t *, void **) = dlsym(RTLD_DEFAULT, "__llvmPopCallConfiguration");
  unsigned (*launch)(void *, Extent, Extent, void *, size_t, void *) = dlsym(RTLD_DEFAULT, "llvmLaunchKernel");
#pragma omp parallel num_threads(3)
  {
    unsigned me = omp_get_thread_num();
    Extent grid, block;
    size_t shared;
    void *stream;
    for (unsigned i = 0; i < 2; i++) MUST(push((Extent){me, i, 3}, (Extent){4, 5, me + i}, 100 + i, &grid + i) == 0);
#pragma omp barrier
    for (unsigned i = 2; i--;) {
      MUST(pop(&grid, &block, &shared, &stream) == 0 && grid.x == me && grid.y == i && grid.z == 3);
      MUST(block.x == 4 && block.y == 5 && block.z == me + i && shared == 100 + i && stream == &grid + i);
    }
    MUST(pop(&grid, &block, &shared, &stream) != 0);
  }
  MUST(launch(main, (Extent){1, 1, 1}, (Extent){1, 1, 1}, NULL, 0, NULL) != 0);
  return 0;
}
