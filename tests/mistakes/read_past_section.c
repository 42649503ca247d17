/* The kernel reads all n + 1 posts, and only n of them are mapped. */
#include <stdio.h>
#include <stdlib.h>

int main(void) {
  int n = 1000, wrong = 0;
  double *post = malloc((n + 1) * sizeof *post), *gap = malloc(n * sizeof *gap);
  for (int i = 0; i <= n; i++) post[i] = 3 * i;
#ifdef CORRECT
#pragma omp target teams distribute parallel for map(to : post[0:n + 1]) map(from : gap[0:n])
#else
#pragma omp target teams distribute parallel for map(to : post[0:n]) map(from : gap[0:n]) /* HERE */
#endif
  for (int i = 0; i < n; i++) gap[i] = post[i + 1] - post[i];
  for (int i = 0; i < n; i++) wrong += gap[i] != 3;
  printf("%d wrong\n", wrong);
  free(post);
  free(gap);
}

// cpu: error: kernel main:\d+ reads past the end of post\[0:n\]
// gpu: error: kernel main:\d+ read before or past post\[0:n\]
