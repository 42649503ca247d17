/* Makes one error and one leak, and goes on to whatever its argument names. */
#include <omp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct row { int *cells; };
#pragma omp declare mapper(struct row row) map(row, row.cells[0:1])

/* With a guard page for each, these would be more areas than Linux lets a process have. */
static void map_many_at_once(int count) {
  struct row *rows = malloc(count * sizeof *rows);
  for (int i = 0; i < count; i++) rows[i].cells = calloc(1, sizeof(int));
#pragma omp target data map(to : rows[0:count])
  puts("all are mapped");
}

int main(int argc, char **argv) {
  int *a = calloc(10, sizeof *a), *volatile wild = (int *)16;
  puts("the program's own output"), fflush(stdout);
#pragma omp target enter data map(alloc : a[0:11]) /* @both */
  if (!strcmp(argv[1], "killed")) raise(SIGKILL);
  if (!strcmp(argv[1], "many")) map_many_at_once(70000);
  if (!strcmp(argv[1], "fault")) {
#pragma omp target is_device_ptr(wild)
    *wild = 1;
  }
  return 0;
}
