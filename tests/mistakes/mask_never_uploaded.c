/* A mask of `bool` is mapped `alloc`. clang takes only a byte of 1 for true. */
#include <stdio.h>
#include <stdlib.h>

int main(void) {
  _Bool is_wall[300];
  float speed[300];
  for (int i = 0; i < 300; i++) is_wall[i] = i % 3 == 0, speed[i] = 2;
#ifdef CORRECT
#pragma omp target map(to : is_wall) map(tofrom : speed)
#else
#pragma omp target map(alloc : is_wall) map(tofrom : speed) /* HERE */
#endif
  for (int i = 0; i < 300; i++)
    if (is_wall[i]) speed[i] = 0;
  printf("%d wrong\n", speed[0] != 0 || speed[1] != 2);
}

// cpu: error: kernel main:\d+ reads bytes of is_wall .* that nothing has written
