/* Kernels that read unwritten bytes to no effect. */
// cpu only
#include <stdio.h>

static int wrong;

/* Assigning a bit-field reads the rest of its byte. */
static void bits(void) {
  struct { unsigned low : 3, high : 7; } packed[20];
#pragma omp target map(from : packed)
  for (int i = 0; i < 20; i++) packed[i].low = i & 7, packed[i].high = i;
  wrong += packed[3].low != 3 || packed[9].high != 9;
}

/* Rows of 13 cells lie 16 apart, and one loop runs over their padding too. */
static void pitch(void) {
  float in[10][16], out[10][16];
#pragma omp target data map(alloc : in) map(from : out)
  {
#pragma omp target
    for (int i = 0; i < 130; i++) in[i / 13][i % 13] = i;
#pragma omp target
    for (int i = 0; i < 160; i++) out[i / 16][i % 16] = 2 * in[i / 16][i % 16] + 1;
  }
  for (volatile int i = 0; i < 130; i++) wrong += out[i / 13][i % 13] != 2 * i + 1;
}

int main(void) {
  bits(), pitch();
  printf("%d wrong\n", wrong);
}
