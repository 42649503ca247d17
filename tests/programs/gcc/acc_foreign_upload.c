/* A small synchronous upload has landed when it returns: a kernel on a non-blocking stream, started
   next, reads the new bytes. The argument is for how many milliseconds the program's own kernel holds
   the default stream meanwhile. */
// run: 0
// run: 20
#include "../foreign.h"
enum { UPDATE, MEMCPY, COPYIN };
static const char *const names[] = {"acc_update_device", "acc_memcpy_to_device", "acc_copyin"};

int main(int argc, char **argv) {
  int ms = atoi(argv[argc - 1]), rounds = ms ? 4 : 1000;
  need_gpu();
  foreign_start();
  unsigned seed = 0;
  for (int way = UPDATE; way <= COPYIN; way++)
    for (size_t bytes = 4 * KIB; bytes <= 64 * KIB; bytes *= 16) {
      unsigned *data = words(bytes, 0);
      void *device = way == COPYIN ? NULL : acc_copyin(data, bytes);
      int stale = 0;
      for (int round = 0; round < rounds; round++) {
        seed++;
        for (size_t i = 0; i < bytes / 4; i++) data[i] = seed + i;
        CU(cuCtxSynchronize());
        if (ms) late_copy(DEFAULT_STREAM, result, result, 0, ms);
        if (way == UPDATE) acc_update_device(data, bytes);
        if (way == MEMCPY) acc_memcpy_to_device(device, data, bytes);
        if (way == COPYIN) device = acc_copyin(data, bytes);
        late_copy(nonblocking_stream, result, device, bytes, 0);
        CU(cuCtxSynchronize());
        stale += wrong_on_device(result, bytes, seed) != 0;
        if (way == COPYIN) acc_delete(data, bytes);
      }
      EXPECT(!stale, "%s of %zu KiB: old bytes were read in %d of %d rounds", names[way], bytes / KIB, stale, rounds);
      if (way != COPYIN) acc_delete(data, bytes);
      free(data);
    }
  return failed;
}
