/* The entry points of older compilers map and update as today's do. */
// needs: -18
#include "check.h"
typedef void Data(int64_t device, int count, void **bases, void **begins, int64_t *sizes, int64_t *kinds);
Data __tgt_target_data_begin, __tgt_target_data_update_nowait, __tgt_target_data_end;
void __tgt_init_all_rtls(void), __tgt_rtl_init(void), __tgt_rtl_deinit(void);
int __tgt_print_device_info(int64_t);
// says: device 0: .* bytes of memory

int main(void) {
  u8 a[40];
  void *start = a;
  int64_t size = sizeof a, to = 1, from = 2;
  __tgt_rtl_init(), __tgt_init_all_rtls();
  MUST(need_devices() && __tgt_print_device_info(0));
  fill(a, size, 1);
  __tgt_target_data_begin(-1, 1, &start, &start, &size, &to);
  MUST(holds_mapped(a, size, 1));
  fill(a, size, 2);
  __tgt_target_data_update_nowait(-1, 1, &start, &start, &size, &to);
  __tgt_rtl_deinit();
  fill(a, size, 3);
  __tgt_target_data_end(-1, 1, &start, &start, &size, &from);
  MUST(holds(a, size, 2) && !PRESENT(a));
  return 0;
}
