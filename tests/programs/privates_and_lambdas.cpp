// firstprivate storage of any size is a copy that never comes back, and a lambda's captured references
// lead to the device's copies, whether the lambda is mapped or private.
#include "check.h"
enum { SMALL = 5, LARGE = 300000 };
static u8 large[LARGE];

struct Counter {
  int count = 0;
  void bump() {
    auto add = [this] { count += ONE; };
#pragma omp target map(tofrom : this[0 : 1])
    add();
  }
};

int main() {
  need_devices();
  u8 small[SMALL];
  int ok = 0;
  fill(small, SMALL, 1), fill(large, LARGE, 2);
#pragma omp target firstprivate(small, large) map(from : ok)
  { ok = ONE && holds(small, SMALL, 1) && holds(large, LARGE, 2); fill(small, SMALL, 3), fill(large, 9, 4); }
  MUST(ok && holds(small, SMALL, 1) && holds(large, LARGE, 2) && !PRESENT(small));

  int x = 1, y = 2, step = 10;
  auto add = [&x, step, &y] { x += step * ONE, y += 2 * step * ONE; };
#pragma omp target data map(tofrom : x, y)
  {
#pragma omp target map(x, y)
    add();
#pragma omp target map(tofrom : add, x, y)
    add();
#pragma omp target firstprivate(add) map(x, y)
    add();
    MUST(x == 1 && y == 2);
  }
  CHECK(x == 31 && y == 62, "%d and %d", x, y);
  Counter counter;
  counter.bump();
  MUST(counter.count == 1);
  return 0;
}
