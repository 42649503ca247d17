/* Memory given to acc_free while the program's own kernel on any stream still uses it is not
   reused under that kernel: its result and the next allocation's data are both intact. */
#include "../foreign.h"

int main(void) {
  need_gpu();
  foreign_start();
  unsigned *old = words(LARGEST, OLD), *new = words(LARGEST, NEW);
  EACH_STREAM(stream) EACH_ROUND(bytes, ms) {
    void *p = acc_malloc(bytes);
    acc_memcpy_to_device(p, old, bytes);
    start_work(stream, p, bytes, ms);
    acc_free(p);
    void *q = acc_malloc(bytes);
    acc_memcpy_to_device(q, new, bytes);
    expect_both_intact(q, bytes, ms);
    acc_free(q);
  }
  return failed;
}
