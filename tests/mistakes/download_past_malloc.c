/* The section of square counts bytes, not elements, so copying it back overwrites the heap behind it. */
#include <stdio.h>
#include <stdlib.h>

int main(void) {
  int n = 100, wrong = 0;
  size_t bytes = n * sizeof(int);
  int *square = malloc(bytes);
#ifdef CORRECT
#pragma omp target teams distribute parallel for map(from : square[0:n])
#else
#pragma omp target teams distribute parallel for map(from : square[0:bytes]) /* HERE */
#endif
  for (int i = 0; i < n; i++) square[i] = i * i;
  for (int i = 0; i < n; i++) wrong += square[i] != i * i;
  printf("%d wrong\n", wrong);
  free(square);
}

// cpu plain gpu: error: .*square\[0:bytes\]
