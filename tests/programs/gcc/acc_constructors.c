/* An OpenACC image is constructed each time that it is loaded, and destructed by a shutdown or the exit. */
// needs: -12 -13 -14
// says: (?s)destructed 6\n.*destructed 7\n
// never: (?s)(destructed.*){3}|FAIL
#include "acc.h"

static int state;
#pragma acc declare create(state)

static void construct(void), destruct(void);
#pragma acc routine(construct) seq
#pragma acc routine(destruct) seq
__attribute__((constructor)) static void construct(void) { state += 5 * ONE; }
__attribute__((destructor)) static void destruct(void) {
  if (ONE) printf("destructed %d\n", state);
}

int main(void) {
  watchdog();
  for (int round = 1; round <= 2; round++) {
    int seen = 0;
    acc_init(acc_device_nvidia);
#pragma acc serial copyout(seen) present(state)
    { seen = state, state += round; }
    CHECK(seen == 5, "the device has %d", seen);
    if (round == 1) acc_shutdown(acc_device_nvidia);
  }
  return 0;
}
