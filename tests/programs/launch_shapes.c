/* Generic, SPMD and bare kernels get the teams and threads that clauses and settings allow, reductions
   are right for every shape, a loop may nearly fill its counter, and dynamic shared memory is given up
   to the limit and refused beyond. */
// needs: gpu 22+
// flags: -fopenmp-extensions
// run:
// run: OMP_NUM_TEAMS=3 OMP_TEAMS_THREAD_LIMIT=64 limited
// run: greedy
// fails
// says: 1000000 bytes of dynamic shared memory, and the limit is
#include "check.h"
#include <ompx.h>

static void use_shared(int bytes) {
  int last = 0;
#pragma omp target teams num_teams(1) ompx_dyn_cgroup_mem(bytes) map(from : last)
  {
    volatile u8 *shared = llvm_omp_target_dynamic_shared_alloc();
    shared[bytes - 1] = 77, last = shared[bytes - 1];
  }
  MUST(last == 77);
}

int main(int argc, char **argv) {
  need_devices();
  int teams = 0, threads = 0;
  if (argc > 1 && !strcmp(argv[1], "greedy")) return use_shared(1000000), 0;
#pragma omp target teams distribute parallel for map(tofrom : teams, threads)
  for (int i = 0; i < 1 << 20; i++)
    if (!i) teams = omp_get_num_teams(), threads = omp_get_num_threads();
  CHECK(argc > 1 ? teams == 3 && threads == 64 : teams > 100 && threads >= 128, "%d x %d", teams, threads);
  if (argc > 1) return 0;

#pragma omp target teams num_teams(7) thread_limit(96) map(tofrom : teams, threads)
  if (!omp_get_team_num()) {
    teams = omp_get_num_teams();
#pragma omp parallel
    if (!omp_get_thread_num()) threads = omp_get_num_threads();
  }
  CHECK(teams == 7 && threads > 1 && threads <= 96, "%d x %d", teams, threads);

  int blocks[2] = {0, 0};
#pragma omp target teams ompx_bare num_teams(5) thread_limit(33) map(tofrom : blocks)
  blocks[0] = ompx_grid_dim_x(), blocks[1] = ompx_block_dim_x();
  MUST(blocks[0] == 5 && blocks[1] == 33);

  for (long n = 1; n < 1L << 27; n = 3 * n + 1) {
    long sum = 0, most = 0;
#pragma omp target teams distribute parallel for reduction(+ : sum) reduction(max : most)
    for (long i = 1; i <= n; i++) sum += i, most = i > most ? i : most;
    CHECK(sum == n * (n + 1) / 2 && most == n, "n = %ld", n);
  }

  /* With too many teams, the step beyond the last iteration would overflow the loop's counter. */
  int marks = 0, nearly_all = 0x7fffffff - 500000;
#pragma omp target teams distribute parallel for map(tofrom : marks)
  for (int i = 0; i < nearly_all; i++)
    if (i % 65536 == 0) {
#pragma omp atomic
      marks += ONE;
    }
  CHECK(marks == (nearly_all - 1) / 65536 + 1, "%d", marks);
  use_shared(100), use_shared(100000);
  return 0;
}
