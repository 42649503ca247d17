/* With the clause's text at hand, an outer dimension may have both a step and a first index. */
// needs: 22+
// flags: -gline-tables-only
#include "strided.h"

int main(void) {
  need_devices();
#pragma omp target enter data map(alloc : plane, cube)
  TRY(plane, [1 : 2 : 2][0 : 2], in(y, 1, 2, 2) && in(z, 0, 2, 1))
  TRY(plane, [2 : 2][1 : 2 : 3], in(y, 2, 2, 1) && in(z, 1, 2, 3))
  TRY(cube, [1 : 2 : 2][1 : 2 : 3][1 : 3 : 2], in(x, 1, 2, 2) && in(y, 1, 2, 3) && in(z, 1, 3, 2))
  TRY(cube, [0 : 2 : 3][2 : 2 : 2][0 : 8], in(x, 0, 2, 3) && in(y, 2, 2, 2))
#pragma omp target exit data map(delete : plane, cube)
  return 0;
}
