/* A mapper over an array of more structures than a 16-bit member index counts attaches every pointer,
   passes always and delete down to the parts, and leaves nothing mapped. */
#include "check.h"
typedef struct { int n; int *v; } Row;
#pragma omp declare mapper(Row r) map(r, r.v[0 : r.n])
enum { ROWS = 40000, WIDTH = 3 };

int main(void) {
  need_devices();
  Row *rows = malloc(ROWS * sizeof *rows);
  int *cells = calloc(ROWS * (WIDTH + 1), sizeof *cells);
  for (int i = 0; i < ROWS; i++) rows[i] = (Row){WIDTH, cells + i * (WIDTH + 1)};
#pragma omp target enter data map(to : rows[0 : ROWS])
#pragma omp target enter data map(to : rows[0 : ROWS])
  for (int i = 0; i < ROWS; i++) rows[i].v[0] = i;
#pragma omp target teams distribute parallel for map(always, tofrom : rows[0 : ROWS])
  for (int i = 0; i < ROWS; i++) rows[i].v[2] = rows[i].v[0] + ONE;
#pragma omp target exit data map(delete : rows[0 : ROWS])
  for (int i = 0; i < ROWS; i++)
    CHECK(rows[i].v == cells + i * (WIDTH + 1) && rows[i].v[2] == i + 1 && !PRESENT(rows[i].v) && !PRESENT(rows + i), "row %d", i);
  return 0;
}
