/* The host changes the mapped array that room.heat points to, with no `target update to`, so the kernel reads the old values. */
#include <stdio.h>
#include <stdlib.h>

struct room {
  int cells;
  double *heat;
};

int main(void) {
  struct room room = {1000, calloc(1000, sizeof(double))};
  double energy = 0;
#pragma omp target data map(to : room, room.heat[0:room.cells])
  {
    for (int i = 0; i < room.cells; i++) room.heat[i] = 20;
#ifdef CORRECT
#pragma omp target update to(room.heat[0:room.cells])
#endif
#pragma omp target teams distribute parallel for reduction(+ : energy) /* HERE */
    for (int i = 0; i < room.cells; i++) energy += room.heat[i];
  }
  printf("%d wrong\n", energy != 20000);
  free(room.heat);
}

// cpu: warning: kernel main:\d+ uses a stale copy of room.heat
// plain gpu: warning: kernel main:\d+ may use a stale copy of room.heat
