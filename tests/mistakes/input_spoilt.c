/* A kernel spoils its input, which the host never looks at again. Later calls reuse that stack. */
// cpu only
#include <stdio.h>
#include <stdlib.h>

__attribute__((noinline)) static int sum(void) {
  int terms[1024], last = 0;
  for (int i = 0; i < 1024; i++) terms[i] = 1;
#pragma omp target map(to : terms) map(from : last)
  for (int i = 1; i < 1024; i++) last = terms[i] += terms[i - 1];
  void *volatile block = malloc(64);
  free(block);
  return last;
}

int main(void) { printf("%d wrong\n", sum() != 1024); }
