/* omp_target_memset, and the allocators of managed and of pinned memory, which kernels use in place. */
// needs: -12 -13 -14 -15
#include "../check.h"
#include "cuda.h"
enum { BYTES = 300001, CU_MEMORY_TYPE = 2, CU_HOST = 1, CU_IS_MANAGED = 8 };

static void fills(void) {
  static u8 back[BYTES];
  u8 *memory = omp_target_alloc(BYTES, 0);
  fill_on(0, memory, BYTES, 1);
  MUST(omp_target_memset(memory + 1, 0x1ab, BYTES - 2, 0) == memory + 1);
  omp_target_memset_async(memory + 3, 9, 2, 0, 0, NULL);
#pragma omp taskwait
  MUST(!omp_target_memcpy(back, memory, BYTES, 0, 0, HOST, 0) && omp_target_is_accessible(memory, BYTES, 0));
  for (int i = 0; i < BYTES; i++)
    CHECK(back[i] == (i == 0 || i == BYTES - 1 ? pattern(1, i) : i == 3 || i == 4 ? 9 : 0xab), "byte %d is %d", i, back[i]);
  omp_target_free(memory, 0);
}

static void used_in_place(omp_allocator_handle_t allocator, int attribute, unsigned wanted) {
  for (unsigned round = 0; round < 3; round++) {
    u8 *memory = omp_alloc(BYTES, allocator);
    unsigned found = 0;
    CU(cuPointerGetAttribute, &found, attribute, memory);
    MUST(found == wanted && omp_target_is_accessible(memory, BYTES, 0));
    fill(memory, BYTES, round);
    MUST(holds_on(0, memory, BYTES, round));
    fill_on(0, memory, BYTES, round + 10);
    MUST(holds(memory, BYTES, round + 10));
    /* It can be mapped like any other host memory. */
#pragma omp target map(tofrom : memory[:BYTES])
    memory[BYTES - 1] = 5 * ONE;
    MUST(memory[BYTES - 1] == 5 && holds(memory, BYTES - 1, round + 10));
    omp_free(memory, allocator);
  }
}

int main(void) {
  need_devices();
  fills();
  used_in_place(ompx_gnu_managed_mem_alloc, CU_IS_MANAGED, 1);
  used_in_place(ompx_gnu_pinned_mem_alloc, CU_MEMORY_TYPE, CU_HOST);
  MUST(!omp_target_is_accessible(malloc(8), 8, 0) || cuda_attribute(CU_REACHES_PAGEABLE_MEMORY));
  return 0;
}
