/* An image's constructors run before its first kernel, and its destructors after its last, once each. */
// needs: -12 -13 -14
// says: (?s)constructed 12\n.*destructed 13\n
// never: (?s)destructed.*destructed|FAIL
#include "../check.h"

#pragma omp begin declare target
static int state, *kept;

__attribute__((constructor(102))) static void second(void) {
  state = 10 * state + 2;
  if (ONE) printf("constructed %d\n", state);
}
__attribute__((constructor(101))) static void first(void) {
  /* An array whose address is taken lives on the stack that the runtime provides. */
  u8 local[5000];
  u8 *volatile place = local;
  fill(place, sizeof local, 3);
  state = 10 * state + holds(place, sizeof local, 3);
  *(kept = malloc(sizeof *kept)) = 40 + ONE;
}
__attribute__((destructor)) static void last(void) {
  free(kept);
  if (ONE) printf("destructed %d\n", state);
}
#pragma omp end declare target

int main(void) {
  int seen = 0, value = 0;
  watchdog();
#pragma omp target map(from : seen, value)
  seen = state++, value = *kept;
  CHECK(seen == 12 && value == 41 && state == 12, "the device has %d and %d", seen, value);
  return 0;
}
