/* Kernels get every argument, whether the last is in a register or at either half of a pair on the
   stack. It needs no libomp, and says what it ran on. */
#include <gnu/libc-version.h>
#include <stdio.h>
#include <unistd.h>

/* The sum of all that a kernel names. The host's `mark` stays 0 if the kernel has its own copy. */
#define SUMS(sum)                                                                  \
  do {                                                                             \
    long found = 0, mark = 0;                                                      \
    _Pragma("omp target map(from : found) map(alloc : mark)") found = sum, mark = 1; \
    if (found != (sum) || mark) return printf("FAIL: %s\n", #sum), 1;              \
  } while (0)

int main(void) {
  long a = getpid(), b = a + 1, c = a + 2, d = a + 3, e = a + 4, f = a + 5, g = a + 6, h = a + 7, i = a + 8, j = a + 9;
#define FOUR a + 2 * b + 3 * c + 4 * d
  SUMS(FOUR);
  SUMS(FOUR + 5 * e);
  SUMS(FOUR + 5 * e + 6 * f);
  SUMS(FOUR + 5 * e + 6 * f + 7 * g);
  SUMS(FOUR + 5 * e + 6 * f + 7 * g + 8 * h);
  SUMS(FOUR + 5 * e + 6 * f + 7 * g + 8 * h + 9 * i);
  SUMS(FOUR + 5 * e + 6 * f + 7 * g + 8 * h + 9 * i + 10 * j);
  printf("glibc %s, pages of %ld\n", gnu_get_libc_version(), sysconf(_SC_PAGESIZE));
  return 0;
}
