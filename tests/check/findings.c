/* Makes one error and one leak, and goes on to whatever its argument names. */
#include <omp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int main(int argc, char **argv) {
  int *a = calloc(10, sizeof *a), *volatile wild = (int *)16;
  puts("the program's own output"), fflush(stdout);
#pragma omp target enter data map(alloc : a[0:11]) /* @both */
  if (!strcmp(argv[1], "killed")) raise(SIGKILL);
  for (int i = 0; !strcmp(argv[1], "many") && i < 1100; i++) omp_target_alloc(8, 0);
  if (!strcmp(argv[1], "fault")) {
#pragma omp target is_device_ptr(wild)
    *wild = 1;
  }
  return 0;
}
