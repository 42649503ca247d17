/* A kernel runs regions on the host while its caller waits: with data each way, from many teams, and
   from the kernels of several threads at once. GCC 13 cannot build it for its default, sm_30. */
// needs: -12
// flags: -foffload-options=nvptx-none=-march=sm_53
// run:
// says: the host was given 42
// run: crowd
// own
#pragma omp requires reverse_offload, unified_address
#include "../check.h"
enum { TEAMS = 20, LARGE = 300000 };

static int served;
/* Has no device version, so only the host can run it. */
static int serve(int value) {
  __atomic_fetch_add(&served, 1, __ATOMIC_RELAXED);
  return omp_is_initial_device() ? 2 * value : -1;
}

static void each_way(void) {
  int right = 0;
#pragma omp target map(from : right)
  {
    int given = 42 * ONE, in[50], out[50], both = 1;
#pragma omp target device(ancestor : 1) firstprivate(given)
    printf("the host was given %d\n", given);
    right = ONE;
    for (int round = 0; round < 10; round++) {
      for (int i = 0; i < 50; i++) in[i] = round + i;
#pragma omp target device(ancestor : 1) map(to : in) map(from : out) map(tofrom : both)
      {
        for (int i = 0; i < 50; i++) out[i] = in[i] + 1, in[i] = -1;
        both = serve(both);
      }
      for (int i = 0; i < 50; i++) right &= out[i] == round + i + 1 && in[i] == round + i;
    }
    right &= both == 1024;
  }
  MUST(right && served == 10);
}

/* Data that the host mapped is the host's own in the region, and moves only with `always`. */
static void mapped_by_the_host(void) {
  static int large[LARGE];
  int right = 0;
#pragma omp target map(to : large) map(from : right)
  {
    large[0] = large[LARGE - 1] = 5 * ONE;
#pragma omp target device(ancestor : 1) map(always, tofrom : large)
    large[LARGE - 1] = serve(large[LARGE - 1]);
    right = large[LARGE - 1] == 10;
  }
  MUST(right && large[0] == 5 && large[LARGE - 1] == 10);
}

static int doubled_by_the_host(int value) {
#pragma omp target device(ancestor : 1) map(tofrom : value)
  value = serve(value);
  return value;
}

static void from_teams(int seed) {
  int answers[TEAMS];
#pragma omp target teams distribute num_teams(TEAMS) thread_limit(1) map(from : answers)
  for (int team = 0; team < TEAMS; team++) answers[team] = doubled_by_the_host(seed + team) * ONE;
  for (int team = 0; team < TEAMS; team++) CHECK(answers[team] == 2 * (seed + team), "team %d got %d", team, answers[team]);
}

static void crowd(void) {
#pragma omp parallel for num_threads(4)
  for (int t = 0; t < 4; t++)
    for (int round = 0; round < 5; round++) from_teams(1000 * t + round);
  CHECK(served == 4 * 5 * TEAMS, "%d requests were served", served);
}

int main(int argc, char **argv) {
  need_devices();
  if (argc > 1) return crowd(), 0;
  each_way();
  mapped_by_the_host();
  from_teams(7);
  MUST(served == 11 + TEAMS);
  return 0;
}
