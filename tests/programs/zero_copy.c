/* With zero-copy, a program that does not ask for unified memory has its maps use host memory. */
// needs: cpu
// run: OUTBOARD_ZERO_COPY=on
#include "check.h"

int main(void) {
  int x = 0;
#pragma omp target map(to : x)
  x = ONE;
  MUST(x == 1);
  return 0;
}
