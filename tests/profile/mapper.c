/* Two variables go through one mapper, whose clause knows both as `v`. */
#include "twin.h"

typedef struct { int len; double *data; } Vector;
#pragma omp declare mapper(Vector v) map(v, v.data[0:v.len])

int main(void) {
  Vector left = {N, counting(N)}, right = {N, counting(N)};
  for (int step = 0; step < 3; step++) {
    double sum = 0;
#pragma omp target map(to : left, right) map(from : sum)
    sum = left.data[7] + right.data[8];
    CHECK(sum == 15);
  }
}
