/* The unused part of a buffer may hold anything. Here it holds what the checker paints a GPU's guards with, as
   happens when the checker's own buffers or stack frames were there before. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int main(void) {
  int n = 1000, used = 10, wrong = 0;
  unsigned *first = malloc(n * sizeof *first), *second = malloc(n * sizeof *second), fill;
#pragma omp target map(from : first[0:n])
  for (int i = 0; i < used; i++) first[i] = i;
  /* The low half of a block's fill is that of its guards too. */
  void *(*volatile copy)(void *, const void *, size_t) = memcpy;
  copy(&fill, first + n / 2, sizeof fill);
  for (int i = 0; i < n; i++) second[i] = 0x7ff10000 | (fill & 0xffff);

#pragma omp target map(tofrom : second[0:n])
  for (int i = 0; i < used; i++) second[i] = 2 * i;
  for (int i = 0; i < used; i++) wrong += second[i] != 2 * first[i];
  printf("%d wrong\n", wrong);
  free(first);
  free(second);
}
