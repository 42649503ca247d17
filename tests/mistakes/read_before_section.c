/* Each half of the signal is smoothed by itself, and the second half's kernel looks one sample back. */
#include <stdio.h>
#include <stdlib.h>

int main(void) {
  int n = 2000, half = n / 2, wrong = 0;
  double *signal = malloc(n * sizeof *signal), *smooth = malloc(n * sizeof *smooth);
  for (int i = 0; i < n; i++) signal[i] = 2 * i;
#ifdef CORRECT
#pragma omp target teams distribute parallel for map(to : signal[half - 1:half + 1]) map(from : smooth[half:half])
#else
#pragma omp target teams distribute parallel for map(to : signal[half:half]) map(from : smooth[half:half]) /* HERE */
#endif
  for (int i = half; i < n; i++) smooth[i] = (signal[i - 1] + signal[i]) / 2;
  for (int i = half; i < n; i++) wrong += smooth[i] != 2 * i - 1;
  printf("%d wrong\n", wrong);
}

// cpu: error: kernel main:\d+ reads before the start of signal\[half:half\]
// gpu: error: kernel main:\d+ read before or past signal\[half:half\]
