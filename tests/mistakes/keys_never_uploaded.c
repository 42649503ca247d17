/* The keys are only compared with one value, which no fill has. */
#include <stdio.h>
#include <stdlib.h>

int main(void) {
  int keys[64], hits = 0;
  for (int i = 0; i < 64; i++) keys[i] = i;
#ifdef CORRECT
#pragma omp target map(to : keys) map(tofrom : hits)
#else
#pragma omp target map(alloc : keys) map(tofrom : hits) /* HERE */
#endif
  for (int i = 0; i < 64; i++) hits += keys[i] == 7;
  printf("%d wrong\n", hits != 1);
}

// cpu plain gpu: warning: kernel main:\d+ may read keys .*, which nothing has written
