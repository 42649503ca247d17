/* A copy within the device keeps its place among a queue's kernels. */
// needs: -12 -13 -14 -15
#include "acc.h"
enum { N = 3 << 20 };

static void add(int *values, int amount) {
#pragma acc parallel loop deviceptr(values) async(1)
  for (int i = 0; i < N; i++) values[i] += amount * ONE;
}

int main(void) {
  static int host[N];
  need_device();
  int *first = acc_malloc(sizeof host), *second = acc_malloc(sizeof host);
  for (int i = 0; i < N; i++) host[i] = i;
  acc_memcpy_to_device(first, host, sizeof host);
  delay(1, 20);
  add(first, 1);
  acc_memcpy_device_async(second, first, sizeof host, 1);
  add(first, 10), add(second, 100);
  acc_wait(1);
  acc_memcpy_device(second, first, sizeof host / 2);
  acc_memcpy_from_device(host, second, sizeof host);
  for (int i = 0; i < N; i++) CHECK(host[i] == i + (i < N / 2 ? 11 : 101), "element %d is %d", i, host[i]);
  acc_free(first), acc_free(second);
  return 0;
}
