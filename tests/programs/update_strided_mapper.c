/* A strided target update applies the mapper to each element named, and to no other. */
// needs: 22+
#include "check.h"
enum { ROWS = 4, COLUMNS = 5, N = ROWS * COLUMNS };
typedef struct {
  int tag, *value;
} Cell;
#pragma omp declare mapper(Cell cell) map(cell, cell.value[0 : 1])
static Cell line[N], plane[ROWS][COLUMNS];
static int values[2][N];

static void set(Cell *cells, int *own, int to) {
  for (int i = 0; i < N; i++) cells[i] = (Cell){own[i] = to, &own[i]};
}
static void expect(const Cell *cells, const int *own, unsigned named, int inside, int outside) {
  for (int i = 0; i < N; i++) {
    int want = named >> i & 1 ? inside : outside;
    CHECK(cells[i].tag == want && own[i] == want && cells[i].value == &own[i],
          "element %d has %d and %d, not %d", i, cells[i].tag, own[i], want);
  }
}

int main(void) {
  need_devices();
  Cell *flat = &plane[0][0];
  set(line, values[0], 1), set(flat, values[1], 1);
#pragma omp target enter data map(to : line[0 : N], flat[0 : N])
  set(line, values[0], 2), set(flat, values[1], 2);
#pragma omp target update from(line[1 : 3 : 4])
  expect(line, values[0], 1 << 1 | 1 << 5 | 1 << 9, 1, 2);
#pragma omp target update to(plane[1 : 2][2 : 2])
  set(flat, values[1], 3);
#pragma omp target update from(flat[0 : N])
  expect(flat, values[1], 3 << 7 | 3 << 12, 2, 1);
  return 0;
}
