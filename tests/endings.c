/* For tests/command: runs a region, and then ends in the way that its argument names. */
#include <omp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

/* Goes on in a child, which stays until the command has removed its folder. The parent exits when
   the child says so. */
static int go_to_background(void) {
  int ends[2];
  char byte;
  if (pipe(ends) != 0) exit(2);
  if (fork() != 0) _exit(close(ends[1]) != 0 || read(ends[0], &byte, 1) != 1);
  return ends[1];
}

int main(int argc, char **argv) {
  const char *how = argc > 1 ? argv[1] : "";
  int parent = strcmp(how, "lingers") ? -1 : go_to_background(), a[8] = {0};
#pragma omp target map(a)
  a[0] = 1;
  if (parent >= 0 && write(parent, "", 1) == 1) {
    while (access(getenv("OUTBOARD_REPORTS"), F_OK) == 0) usleep(10000);
    _exit(0);
  }
  if (!strcmp(how, "leaves")) _exit(0);
  if (!strcmp(how, "starved")) {
    void *memory = omp_target_alloc(8, 0);
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){0, 0});
    omp_target_free(memory, 0), omp_target_free(memory, 0);
  }
  if (!strcmp(how, "extends")) {
#pragma omp target enter data map(to : a[0:2])
#pragma omp target enter data map(to : a[0:4])
  }
  return a[0] != 1;
}
