/* A region that calls no function has its stack, its vector lanes and all its arguments, however many
   there are and whether or not they change. It leaves the teams of other kernels as they were. */
// flags: -foffload-options=-latomic
#include "../check.h"
enum { N = 100 };
static long data[N];

#define EACH15(F) F(0) F(1) F(2) F(3) F(4) F(5) F(6) F(7) F(8) F(9) F(10) F(11) F(12) F(13) F(14)
#define DECLARE(k) int v##k = round * 100 + k;
#define STORE(k) data[k] = v##k;

static void arguments(int round) {
  EACH15(DECLARE) DECLARE(15) DECLARE(16)
#pragma omp target map(alloc : data)
  { EACH15(STORE) }
#pragma omp target update from(data)
  for (int k = 0; k < 15; k++) CHECK(data[k] == round * 100 + k, "of 16 arguments, number %d is %ld", k, data[k]);
#pragma omp target map(alloc : data)
  { EACH15(STORE) STORE(15) STORE(16) }
#pragma omp target update from(data)
  for (int k = 0; k < 17; k++) CHECK(data[k] == round * 100 + k, "of 18 arguments, number %d is %ld", k, data[k]);
}

static void stack_and_lanes(int round) {
#pragma omp target map(alloc : data)
  {
    volatile long own[N];
    for (int i = 0; i < N; i++) own[i * 7 % N] = i + round;
    for (int i = 0; i < N; i++) data[i] = own[i * 7 % N];
#pragma omp atomic
    data[0] += 1000;
  }
#pragma omp target simd map(alloc : data)
  for (int i = 0; i < N; i++) data[i] += round;
  double scale = round;
  long sum = 0;
#pragma omp target simd map(alloc : data) map(tofrom : sum) reduction(+ : sum)
  for (int i = 0; i < N; i++) sum += data[i] + (long)scale;
  CHECK(sum == 1000 + N * (N - 1) / 2 + 3 * N * round, "round %d: the sum is %ld", round, sum);
}

static void teams(int round) {
#pragma omp target teams distribute parallel for map(alloc : data)
  for (int i = 0; i < N; i++) data[i] = round % 19 * i + (omp_get_num_threads() > 1);
#pragma omp target update from(data)
  for (int i = 0; i < N; i++) CHECK(data[i] == round % 19 * i + 1, "round %d: element %d is %ld", round, i, data[i]);
}

int main(void) {
  need_devices();
#pragma omp target data map(alloc : data)
  for (int round = 0; round < 40; round++) arguments(round % 23), stack_and_lanes(round), teams(round);
  return 0;
}
