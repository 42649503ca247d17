/* Where the clause's text shows that clang has dropped a part of a section, the update is put right
   or refused. */
// needs: 22
// flags: -gline-tables-only
// run:
// own
// run: step
// own
// fails
// says: dropped the step of line\[1:3:two\]: .*write the step as a constant
// run: subscript
// own
// fails
// says: dropped the subscripts .* of plane\[2\]\[1:3:2\]: write each
// run: subscript-of-global
// own
// fails
// says: dropped the subscripts .* of global\[2\]\[1:3:2\]
#include "strided.h"
static volatile int zero;
int global[Y][Z];
#pragma omp declare target(global)

int main(int argc, char **argv) {
  need_devices();
  const char *form = argc > 1 ? argv[1] : "";
  int two = zero + 2;
#pragma omp target enter data map(alloc : line, plane, cube)
  if (!strcmp(form, "step")) {
#pragma omp target update from(line[1 : 3 : two])
  } else if (!strcmp(form, "subscript")) {
#pragma omp target update from(plane[2][1 : 3 : 2])
  } else if (!strcmp(form, "subscript-of-global")) {
#pragma omp target update from(global[2][1 : 3 : 2])
  } else {
    /* Clang rounds a missing length down. */
    TRY(plane, [1 : 2][1 : : 3], in(y, 1, 2, 1) && in(z, 1, 3, 3))
    TRY(plane, [0][1 : 3 : 2], y == 0 && in(z, 1, 3, 2))
    /* A subscript of an array of pointers is kept. */
    int *rows[] = {line, line + 100};
    set(line, N, -1, 1);
#pragma omp target enter data map(to : rows)
#pragma omp target update from(rows[1][1 : 3 : 2])
#pragma omp target exit data map(delete : rows)
    for (int i = 0; i < N; i++) MUST((line[i] > 0) == in(i, 101, 3, 2));
  }
#pragma omp target exit data map(delete : line, plane, cube)
  return 0;
}
