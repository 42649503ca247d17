/* Memory given to omp_target_free while the program's own kernel on any stream still uses it
   is not reused under that kernel: its result and the next allocation's data are both intact. */
// needs: gpu
// also: gcc
#include "check.h"
#include "foreign.h"

int main(void) {
  need_devices();
  foreign_start();
  unsigned *old = words(LARGEST, OLD), *new = words(LARGEST, NEW);
  EACH_STREAM(stream) EACH_ROUND(bytes, ms) {
    void *p = omp_target_alloc(bytes, 0);
    MUST(p && !omp_target_memcpy(p, old, bytes, 0, 0, 0, HOST));
    start_work(stream, p, bytes, ms);
    omp_target_free(p, 0);
    void *q = omp_target_alloc(bytes, 0);
    MUST(q && !omp_target_memcpy(q, new, bytes, 0, 0, 0, HOST));
    expect_both_intact(q, bytes, ms);
    omp_target_free(q, 0);
  }
  return failed;
}
