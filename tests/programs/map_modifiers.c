/* ompx_hold outlasts delete, present is satisfied by a part of a mapping, overlapping sections of one
   construct share a copy, and an implicit map makes do with the part that is mapped. */
// flags: -fopenmp-extensions
#include "check.h"
enum { N = 100 };

int main(void) {
  need_devices();
  u8 a[N];
  fill(a, N, 1);
#pragma omp target data map(ompx_hold, tofrom : a)
  {
#pragma omp target exit data map(delete : a)
    MUST(PRESENT(a));
#pragma omp target map(present, close, tofrom : a[10 : 5])
    a[10] = 7 * ONE;
    MUST(holds(a, N, 1));
  }
  MUST(!PRESENT(a) && a[10] == 7);

  u8 *inner = a + 40, *outer = a + 20;
  fill(a, N, 2);
#pragma omp target map(tofrom : inner[0 : 30]) map(tofrom : outer[0 : 30])
  inner[0] = ONE, outer[20] += 1, inner[29] = outer[0] = 9;
  MUST(a[40] == 2 && a[69] == 9 && a[20] == 9 && a[70] == pattern(2, 70) && !PRESENT(inner));

#pragma omp target data map(tofrom : a[50 : 10])
  {
#pragma omp target
    a[55] = 5 * ONE;
    MUST(a[55] == pattern(2, 55));
  }
  MUST(a[55] == 5);
  return 0;
}
