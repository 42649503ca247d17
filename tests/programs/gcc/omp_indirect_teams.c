/* Every team of a program's first kernel can call indirect functions. Before GCC 16 they race to do so. */
// needs: -12 -13 -14 -15
#include "../check.h"
enum { N = 4096 };

#define EACH(use) use(0) use(1) use(2) use(3) use(4) use(5) use(6) use(7) use(8) use(9) use(10) use(11) use(12) use(13) use(14) use(15)
#define DEFINE(n) int plus_##n(int x) { return (x + n) * ONE; }
#define LIST(n) plus_##n,
#pragma omp begin declare target indirect
EACH(DEFINE)
#pragma omp end declare target

int main(void) {
  static int got[N];
  int (*functions[])(int) = {EACH(LIST)};
  watchdog();
#pragma omp target teams distribute num_teams(200) map(to : functions) map(from : got)
  for (int i = 0; i < N; i++) got[i] = functions[i % COUNT(functions)](i + 1);
  for (int i = 0; i < N; i++) CHECK(got[i] == i + 1 + i % COUNT(functions), "element %d is %d", i, got[i]);
  return 0;
}
