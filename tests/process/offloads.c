/* A correct program that maps, copies, allocates and launches, also from a team and from tasks. With an
   argument it then reads past an array, which a sanitizer that is at work must catch. */
#include <omp.h>
#include <stdlib.h>
enum { N = 1 << 18 };

int main(int argc, char **argv) {
  int *p = calloc(N, sizeof *p), device = omp_get_default_device();
  omp_target_free(omp_target_alloc(N, device), device);
#pragma omp target data map(tofrom : p[0 : N])
  {
#pragma omp target map(alloc : p[0 : N])
    p[3] = 7;
#pragma omp parallel num_threads(2)
    {
      int mine = omp_get_thread_num();
#pragma omp target map(alloc : p[0 : N])
      p[mine] = 1;
    }
  }
  int is_right = p[0] == 1 && p[3] == 7 && (argc == 1 || ((volatile int *)p)[N] != -1);
  free(p);
  return !is_right;
}
