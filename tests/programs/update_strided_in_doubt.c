/* Without the clause's text, a strided update that clang describes only in part moves exactly the
   elements named, or is refused with another way to write it. */
// needs: 22
// run:
// own
// run: outer-step
// own
// fails
// says: how long the rows .* build with -gline-tables-only
// run: last-length
// own
// fails
// says: how many dimensions .* write that length as a constant
// run: variable-rows
// own
// fails
// says: with a length for every dimension
// check: two-readings
// says: warning: a strided section has two readings
// says: start at byte 36 of its array; .* at byte 20
// check: one-reading
// never: two readings
#include "strided.h"
static volatile int zero;

int main(int argc, char **argv) {
  need_devices();
  const char *form = argc > 1 ? argv[1] : "";
  int one = zero + 1, two = zero + 2;
#pragma omp target enter data map(alloc : line, plane, cube)
  if (!strcmp(form, "outer-step")) {
    /* Seven rows are no whole number of strides, and several shorter rows would do. */
#pragma omp target update from(plane[1 : 2 : 2][0 : 2])
  } else if (!strcmp(form, "last-length")) {
    static double deep[4][4][4];
#pragma omp target update from(deep[1 : 2][2 : 1][0 : one])
  } else if (!strcmp(form, "variable-rows")) {
    int rows[Y][zero + Z];
#pragma omp target update from(rows[0 : 2 : 2])
  } else if (!strcmp(form, "two-readings")) {
    TRY(plane, [1 : 2][1 : 2], in(y, 1, 2, 1) && in(z, 1, 2, 1))
  } else if (!strcmp(form, "one-reading")) {
    TRY(plane, [1 : 2][5 : 2], in(y, 1, 2, 1) && in(z, 5, 2, 1))
  } else {
    /* A length of 1 looks like the end of the list. */
    TRY(plane, [1 : 3][0 : one : 2], in(y, 1, 3, 1) && z == 0)
    TRY(cube, [0 : 3 : 2][2 : 4][0 : one], in(x, 0, 3, 2) && in(y, 2, 4, 1) && z == 0)
    TRY(cube, [0 : 3 : 2][0 : one][1 : two], in(x, 0, 3, 2) && y == 0 && in(z, 1, 2, 1))
    /* Only one size of row keeps these inside the mapping and their outer dimension. */
    TRY(plane, [3 : 2 : 3][2 : 2 : 4], in(y, 3, 2, 3) && in(z, 2, 2, 4))
    TRY(cube, [0 : 3 : 2][1 : 2 : 3][0 : Z], in(x, 0, 3, 2) && in(y, 1, 2, 3))
    /* What the refusal advises. */
    int(*from_row_1)[Z] = plane + 1;
    set(plane, Y * Z, -1, 1);
#pragma omp target update from(from_row_1[0 : 2 : 2][0 : 2])
    for (int i = 0; i < Y * Z; i++)
      MUST((plane[i / Z][i % Z] > 0) == (in(i / Z, 1, 2, 2) && i % Z < 2));
  }
#pragma omp target exit data map(delete : line, plane, cube)
  return 0;
}
