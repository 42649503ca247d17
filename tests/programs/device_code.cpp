// The device runs its globals' constructors before the first region and their destructors at exit,
// calls functions through host pointers, and prints.
// needs: 22+
// says: (?s)hello from the device.*goodbye from the device 42
#include "check.h"

#pragma omp begin declare target
struct Greeter {
  int value;
  Greeter() : value(41 + (omp_get_wtime() >= 0)) {}
  ~Greeter() { if (ONE) printf("goodbye from the device %d\n", value); }
};
Greeter greeter;
#pragma omp end declare target

int twice(int x) { return 2 * x * ONE; }
int thrice(int x) { return 3 * x * ONE; }
#pragma omp declare target to(twice, thrice) indirect

int main() {
  need_devices();
  greeter.value = 0;
  int value = 0;
#pragma omp target map(from : value)
  { value = greeter.value; printf("hello from the device\n"); }
  MUST(value == 42);
  int (*functions[])(int) = {twice, thrice};
  for (int i = 0; i < 2; i++) {
    int (*function)(int) = functions[i];
#pragma omp target map(from : value)
    value = function(7);
    CHECK(value == 7 * (2 + i), "%d", value);
  }
  return 0;
}
