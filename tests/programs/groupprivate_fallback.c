/* `dyn_groupprivate` memory is shared memory if it fits, and else what the fallback names. */
// needs: gpu 23+
// flags: -fopenmp-version=61
#include "check.h"
enum { TEAMS = 6 };

/* Each team fills its memory and reads it back, and says how much it had. */
#define TRY(clause, expected)                                                                  \
  {                                                                                            \
    long total = 0;                                                                            \
    _Pragma(clause) {                                                                          \
      size_t size = omp_get_dyn_gprivate_size(omp_access_cgroup);                              \
      u8 *memory = omp_get_dyn_gprivate_ptr(0, omp_access_cgroup);                             \
      fill(memory, size, omp_get_team_num());                                                  \
      total += ONE && holds(memory, size, omp_get_team_num()) ? size : -1;                     \
    }                                                                                          \
    CHECK(total == TEAMS * (expected), "%s gave %ld bytes in all", clause, total);             \
  }

int main(void) {
  need_devices();
  long huge = omp_get_gprivate_limit(0, omp_access_cgroup) + 1024;
  TRY("omp target teams num_teams(TEAMS) reduction(+ : total) dyn_groupprivate(1024)", 1024);
  TRY("omp target teams num_teams(TEAMS) reduction(+ : total) dyn_groupprivate(fallback(default_mem) : huge)", huge);
  TRY("omp target teams num_teams(TEAMS) reduction(+ : total) dyn_groupprivate(fallback(null) : huge)", 0);
  TRY("omp target teams num_teams(TEAMS) reduction(+ : total) dyn_groupprivate(fallback(abort) : 2048)", 2048);
  TRY("omp target teams num_teams(TEAMS) reduction(+ : total)", 0);
  return 0;
}
