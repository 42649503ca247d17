/* A table of 72 MiB is mapped `alloc`, and its values are only compared. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int main(void) {
  int n = 72 << 20, hits = 0;
  char *table = memset(malloc(n), 7, n);
#ifdef CORRECT
#pragma omp target map(to : table[0:n]) map(tofrom : hits)
#else
#pragma omp target map(alloc : table[0:n]) map(tofrom : hits) /* HERE */
#endif
  for (int i = 3; i < n; i += 1 << 20) hits += table[i] == 7;
  printf("%d wrong\n", hits != 72);
  free(table);
}

// plain gpu: warning: kernel main:\d+ may read table\[0:n\] .*, which nothing has written
