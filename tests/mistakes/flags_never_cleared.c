/* Bits are set in flags that were never cleared, which a bit-field's assignment must not be taken for. */
#include <stdio.h>
#include <stdlib.h>

int main(void) {
  unsigned flags[64] = {0};
#ifdef CORRECT
#pragma omp target map(tofrom : flags)
#else
#pragma omp target map(from : flags) /* HERE */
#endif
  for (int i = 0; i < 64; i++) flags[i] |= 1u << i % 5;
  printf("%d wrong\n", flags[6] != 2);
}

// cpu: error: kernel main:\d+ reads bytes of flags .* that nothing has written
