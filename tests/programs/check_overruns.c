/* `outboard check` finds the stray writes of kernels. With `ok` each case runs without its mistake. */
// needs: -18
/* libomp 18 fails an assertion of its own on `nowait` regions inside a parallel one. */
// flags: -g
// check: ok
// never: outboard:
// check: past
// fails
// says: error: kernel main:@past wrote past the end of a\[0:n\] \(400 bytes\)\n +launched by target at \S*check_overruns.c:@past\n +it changed bytes 400 to 40[13]\n +mapped by target at .*:@past\n
// says: check found 1 error and 0 warnings
// check: before
// fails
// says: kernel main:@before wrote before the start of b\[10:n\] \(100 bytes\)\n.*\n +it changed byte -1\n +mapped by target enter data at .*:@data\n
// says: check found 1 error and 0 warnings
// check: OUTBOARD_CPU_MEMORY=512M far
// fails
// says: wrote past the end of a device allocation of 400 bytes\n.*:@far\n.*and perhaps more beyond the guard\n.*:@made\n
// says: check found 1 error and 0 warnings
// check: indirect
// fails
// says: kernel main:@indirect wrote past the end of a device allocation of 400 bytes\n.*\n.*bytes 400 to 403\n.*:@made\n
// check: host
// fails
// says: something wrote past the end of a pinned host allocation of 10 bytes\n.*the host or another library\n.*byte 10\n
// check: freed
// fails
// says: kernel main:@freed wrote to a device allocation of 4000000 bytes after it was freed\n.*\n.*bytes 3000000 to 3000003\n.*:@large\n +freed by omp_target_free at .*:@free\n
// says: check found 1 error and 0 warnings
// check: OUTBOARD_CHECK_FORKS=off read
// says: warning: kernel main:@freed was given a device allocation of 4000000 bytes after it was freed
// check: unmapped
// fails
// says: kernel main:@unmapped wrote to a\[0:n\] \(400 bytes\) after it was freed\n.*\n.*bytes 28 to 31\n.*\n +unmapped by target exit data at .*:@exit\n
// check: crowd
// fails
// says: kernel crowd:@culprit wrote past the end of mine\[0:n\] \(400 bytes\)
// says: check found 1 error and 0 warnings
#include "check.h"
#define IS(name) (!strcmp(argv[1], name))
void *llvm_omp_target_alloc_host(size_t, int), llvm_omp_target_free_host(void *, int);

/* One kernel among many, from several threads, is to blame. */
static void crowd(int n, int over) {
  static int rows[32][100];
#pragma omp parallel for num_threads(4)
  for (int row = 0; row < 32; row++) {
    int *mine = rows[row];
    if (row == 17) {
#pragma omp target map(from : mine[0:n]) nowait /* @culprit */
      for (int i = 0; i < n + over; i++) mine[i] = row;
    } else {
#pragma omp target map(from : mine[0:n]) nowait
      for (int i = 0; i < n; i++) mine[i] = row;
    }
  }
  for (int row = 0; row < 32; row++) MUST(rows[row][0] == row && rows[row][99] == row);
}

int main(int argc, char **argv) {
  int n = 100, *a = calloc(n, 4), *from = calloc(n, 4), got = 0, over;
  char b[200] = {0};
  int *p = omp_target_alloc(400, 0), *next = omp_target_alloc(400, 0); /* @made */

  /* It copies from one guard to another. */
  over = IS("past");
#pragma omp target teams distribute parallel for map(from : a[0:n]) map(to : from[0:n]) /* @past */
  for (int i = 0; i < n + over; i++) a[i] = from[i];

  over = IS("before");
#pragma omp target data map(tofrom : b[10:n]) /* @data */
#pragma omp target map(b[10:n]) /* @before */
  b[10 - over] = 1;

  over = IS("far") ? 200 : 0;
#pragma omp target is_device_ptr(p, next) /* @far */
  for (int i = 0; i < n + over; i++) p[i] = next != 0;

  over = IS("indirect");
  struct { int *p; } holder = {p};
#pragma omp target map(to : holder) /* @indirect */
  holder.p[99 + over] = 1;

  char *pinned = llvm_omp_target_alloc_host(10, 0);
  pinned[9 + IS("host")] = 1;
  llvm_omp_target_free_host(pinned, 0);

  int *large = omp_target_alloc(4000000, 0), writes = !IS("read"), early = IS("freed") || IS("read"); /* @large */
  if (early) omp_target_free(large, 0); /* @free */
  int *successor = omp_target_alloc(4000000, 0);
#pragma omp target is_device_ptr(large) map(from : got) /* @freed */
  got = writes ? large[750000] = 1 : large[0];
  if (!early) omp_target_free(large, 0);

#pragma omp target enter data map(alloc : a[0:n])
  int *copy = omp_get_mapped_ptr(a, 0);
  if (IS("unmapped")) {
#pragma omp target exit data map(delete : a[0:n]) /* @exit */
  }
#pragma omp target is_device_ptr(copy) /* @unmapped */
  copy[7] = 1;
#pragma omp target exit data map(from : a[0:n])

  crowd(n, IS("crowd"));
  omp_target_free(p, 0), omp_target_free(next, 0), omp_target_free(successor, 0);
  return 0;
}
