/* Once omp_target_free has returned for one array or many that filled most of the card, the program's
   own cuMemAlloc of their total size succeeds at once. */
// needs: gpu
// alone
// also: gcc
// run: 1
// run: 19
// run: 1000
// unchecked
#include "check.h"
#include "foreign.h"
enum { MOST = 19 };

int main(int argc, char **argv) {
  need_devices();
  foreign_context();
  int count = atoi(argv[argc - 1]);
  size_t each = free_bytes() / (MOST + 1) * MOST / count, bytes = count * each;
  void *arrays[count], *p;
  for (int i = 0; i < count; i++) MUST(arrays[i] = omp_target_alloc(each, 0));
  for (int i = 0; i < count; i++) omp_target_free(arrays[i], 0);
  int error = cuMemAlloc(&p, bytes);
  EXPECT(!error, "cuMemAlloc of %zu MiB gave error %d, with %zu MiB free", bytes / MIB, error, free_bytes() / MIB);
  return failed;
}
