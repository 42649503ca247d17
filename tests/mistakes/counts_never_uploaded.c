/* An input of integers is mapped `alloc`, and only a sum of them comes back, from a `nowait` region. */
#include <stdio.h>

static int votes[5000];

int main(void) {
  long sum = 0;
  for (int i = 0; i < 5000; i++) votes[i] = 3;
#ifdef CORRECT
#pragma omp target enter data map(to : votes)
#else
#pragma omp target enter data map(alloc : votes) /* HERE */
#endif
#pragma omp target teams distribute parallel for reduction(+ : sum) nowait
  for (int i = 0; i < 5000; i++) sum += votes[i];
#pragma omp taskwait
#pragma omp target exit data map(delete : votes)
  printf("%d wrong\n", sum != 15000);
}

// cpu: error: kernel main:\d+ reads bytes of votes .* that nothing has written
// plain gpu: warning: kernel main:\d+ may read votes .*, which nothing has written
