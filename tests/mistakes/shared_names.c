/* Correct uses of what both sides have: a counter, a linked variable, and memory that was asked about. */
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>

int i, table[10], linked;
#pragma omp declare target to(i, table) link(linked)

int main(void) {
  int wrong = 0, *ordinary = calloc(1, sizeof *ordinary);
  for (int round = 0; round < 3; round++) {
    for (i = 0; i < 7 + round; i++) table[i] = i;
#pragma omp target update to(table)
#pragma omp target
    for (i = 0; i < 10; i++) table[i] += 2;
#pragma omp target update from(table)
    wrong += table[5] != 7;
  }

#pragma omp target map(from : linked)
  linked = 4;
  wrong += linked != 4;

  if (omp_target_is_accessible(ordinary, sizeof *ordinary, omp_get_default_device())) {
#pragma omp target firstprivate(ordinary)
    *ordinary = 6;
    wrong += *ordinary != 6;
  }
  free(ordinary);
  printf("%d wrong\n", wrong);
}
