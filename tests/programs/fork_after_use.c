/* A child that is forked after its parent used a CPU device goes on using it, with its own copy of
   what was mapped. OpenMP itself says nothing about fork. */
// needs: -gpu
#include "children.h"
enum { N = 4096 };
static u8 a[N];

int main(void) {
  need_devices();
  fill(a, N, 1);
#pragma omp target enter data map(to : a)
  pid_t child = fork();
  MUST(child >= 0);
  if (!child) {
    MUST(holds_mapped(a, N, 1));
#pragma omp target map(alloc : a)
    fill(a, N, 1 + ONE);
#pragma omp target exit data map(from : a)
    MUST(holds(a, N, 2));
    return 0;
  }
  int status = status_within(child, 8);
  CHECK(status == 0, "the child ended with status %#x", status);
  MUST(holds_mapped(a, N, 1));
#pragma omp target exit data map(delete : a)
  return 0;
}
