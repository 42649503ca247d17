/* Clang 23 gives a strided section's offsets in bytes, so every section has one reading. */
// needs: 23+
#include "check.h"
static volatile int one = 1;

#define TRY(type)                                                                              \
  {                                                                                            \
    type a[8][6];                                                                              \
    for (int i = 0; i < 48; i++) a[i / 6][i % 6] = 1;                                          \
    _Pragma("omp target data map(to : a)") {                                                   \
      memset(a, 0, sizeof a);                                                                  \
      _Pragma("omp target update from(a[1 : 3 : 2][2 : 2 * one : 3 * one])");                  \
    }                                                                                          \
    for (int row = 0; row < 8; row++)                                                          \
      for (int column = 0; column < 6; column++)                                               \
        CHECK(a[row][column] == (row % 2 && row < 7 && column % 3 == 2), #type " [%d][%d]", row, column); \
  }

int main(void) {
  need_devices();
#pragma omp target
  ;
  TRY(char) TRY(int) TRY(double)
  return 0;
}
