/* The table's array is unmapped while the table, with its attached pointer, is still in use. */
#include <stdio.h>
#include <stdlib.h>

int main(void) {
  struct { int len; double *at; } table = {300, malloc(300 * sizeof(double))};
  double most = 0;
  for (int i = 0; i < table.len; i++) table.at[i] = i;
#pragma omp target enter data map(to : table)
#pragma omp target enter data map(to : table.at[0:table.len])
#ifndef CORRECT
#pragma omp target exit data map(delete : table.at[0:table.len]) /* HERE */
#endif
#pragma omp target map(tofrom : most)
  for (int i = 0; i < table.len; i++) most += table.at[i];
#pragma omp target exit data map(delete : table.at[0:table.len])
#pragma omp target exit data map(delete : table)
  printf("%d wrong\n", most != 299 * 150);
}

// cpu: error: kernel main:\d+ reads table.at\[0:table.len\] .* after it was freed
// gpu: error: kernel main:\d+ read table.at\[0:table.len\] .* after it was freed
