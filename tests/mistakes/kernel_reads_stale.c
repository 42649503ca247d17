/* The host changes gain while it is mapped, and a second `map(to)` copies nothing, so the kernel reads the old values. */
#include <stdio.h>
#include <stdlib.h>

int main(void) {
  int n = 1000, wrong = 0;
  float *gain = malloc(n * sizeof *gain), *sound = malloc(n * sizeof *sound);
  for (int i = 0; i < n; i++) gain[i] = 1;
#pragma omp target enter data map(to : gain[0:n])
  for (int i = 0; i < n; i++) gain[i] = 3;
#ifdef CORRECT
#pragma omp target teams distribute parallel for map(always, to : gain[0:n]) map(from : sound[0:n])
#else
#pragma omp target teams distribute parallel for map(to : gain[0:n]) map(from : sound[0:n]) /* HERE */
#endif
  for (int i = 0; i < n; i++) sound[i] = i * gain[i];
#pragma omp target exit data map(delete : gain[0:n])
  for (int i = 0; i < n; i++) wrong += sound[i] != 3 * i;
  printf("%d wrong\n", wrong);
  free(gain);
  free(sound);
}

// cpu plain gpu: warning: kernel main:\d+ uses a stale copy of gain\[0:n\]
