/* Each marked directive wastes a copy, and `suggests:` lists the map types that its fix must offer.
 * The test writes those clauses in place of the directive's first one, and builds the result. */
#include "twin.h"

struct Field {
  double *values = counting(N);
  int count = N;

  double first() {
    double got = -1;
#pragma omp target map(tofrom : values[0:count]) map(from : got) // suggests: to
    got = values[1];
    return got;
  }
};

static double table[N];

static void read(const double *array) {
  double got = -1;
#pragma omp target map(from : got)
  got = array[7];
  CHECK(got == 7);
}

int main() {
  double *left = counting(N), *scoped = counting(N), *idle = counting(N), *spare = counting(N), got = 0;
  Field field, other;
  CHECK(field.first() == 1);

#pragma omp target enter data map(to : left[0:N])
  read(left);
#pragma omp target exit data map(from : left[0:N]) // suggests: release

#pragma omp target enter data map(to : other.values[:N])
  read(other.values);
#pragma omp target exit data map(always, from : other.values[:N]) // suggests: release

#pragma omp target data map(tofrom : scoped[0:N]) // suggests: to
  read(scoped);

#pragma omp target data map(to : idle[0:N]) // suggests: alloc from
  got = 1;

  table[7] = 7;
  for (int step = 0; step < 2; step++) {
#pragma omp target map(to : table) map(from : got) // suggests: to
    got = table[7];
  }
  CHECK(got == 7);

#pragma omp target enter data map(to : spare[2:N - 2]) // suggests: alloc
}
