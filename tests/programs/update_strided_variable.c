/* A strided target update whose bounds are not constants moves exactly the elements named. */
// needs: 22+
#include "check.h"
enum { ROWS = 6, COLUMNS = 8, N = ROWS * COLUMNS };

static void expect(const int *got, int n, int first, int count, int step) {
  for (int i = 0; i < n; i++) {
    int named = i >= first && (i - first) % step == 0 && (i - first) / step < count;
    CHECK(got[i] == (named ? i : -1), "[%d:%d:%d]: element %d is %d", first, count, step, i, got[i]);
  }
}

int main(void) {
  need_devices();
  int line[N], *heap = malloc(sizeof line), plane[ROWS][COLUMNS];
  for (int i = 0; i < N; i++) line[i] = heap[i] = plane[i / COLUMNS][i % COLUMNS] = i;
#pragma omp target enter data map(to : line, heap[0 : N], plane)
  for (int count = 0; count < 9; count++) {
    int first = count % 3;
    memset(line, -1, sizeof line), memset(heap, -1, sizeof line), memset(plane, -1, sizeof plane);
#pragma omp target update from(line[first : count : 5])
    expect(line, N, first, count, 5);
#pragma omp target update from(heap[first : count : 3])
    expect(heap, N, first, count, 3);
    if (count > ROWS) continue;
#pragma omp target update from(plane[0 : count][3 : 1 : 2])
    expect(&plane[0][0], N, 3, count, COLUMNS);
  }
  return 0;
}
