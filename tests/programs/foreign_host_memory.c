/* Pinned and managed memory that is freed while the program's own kernel still uses it is not reused
   under that kernel. */
// needs: gpu
#include "check.h"
#include "foreign.h"
void *llvm_omp_target_alloc_host(size_t, int), *llvm_omp_target_alloc_shared(size_t, int);
void llvm_omp_target_free_host(void *, int), llvm_omp_target_free_shared(void *, int);

static void reuse(void *(*allocate)(size_t, int), void (*release)(void *, int)) {
  unsigned *old = words(LARGEST, OLD), *new = words(LARGEST, NEW);
  EACH_STREAM(stream) EACH_ROUND(bytes, ms) {
    void *p = memcpy(allocate(bytes, 0), old, bytes);
    start_work(stream, p, bytes, ms);
    release(p, 0);
    void *q = memcpy(allocate(bytes, 0), new, bytes);
    expect_both_intact(q, bytes, ms);
    release(q, 0);
  }
}

int main(void) {
  need_devices();
  foreign_start();
  reuse(llvm_omp_target_alloc_host, llvm_omp_target_free_host);
  reuse(llvm_omp_target_alloc_shared, llvm_omp_target_free_shared);
  return failed;
}
