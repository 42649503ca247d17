/* A soft pause keeps the device's data. A hard one drops it, and the device then starts again. Each
   device has a UID that leads back to it, and a region still runs in the last destructor. */
// says: the last region ran
#include "check.h"
#include <dlfcn.h>
int global = 7;
#pragma omp declare target(global)

static int bump(void) {
  int got = 0;
#pragma omp target map(from : got)
  got = global += ONE;
  return got;
}

static void teams_in_a_task(void) {
  int sum = 0;
#pragma omp target teams distribute parallel for reduction(+ : sum) map(tofrom : sum) nowait
  for (int i = 0; i < 100; i++) sum += ONE;
#pragma omp taskwait
  MUST(sum == 100);
}

__attribute__((destructor)) static void last(void) {
  MUST(bump() == 9);
  printf("the last region ran\n");
}

int main(void) {
  int n = need_devices(), x = 0;
#pragma omp target enter data map(to : x)
  MUST(bump() == 8 && !omp_pause_resource(omp_pause_soft, 0) && PRESENT(&x) && bump() == 9);
  teams_in_a_task();
  MUST(!omp_pause_resource(omp_pause_hard, 0) && !PRESENT(&x) && bump() == 8);
  usleep(50000), teams_in_a_task();

  const char *(*uid)(int) = dlsym(RTLD_DEFAULT, "omp_get_uid_from_device");
  int (*device)(const char *) = dlsym(RTLD_DEFAULT, "omp_get_device_from_uid");
  size_t (*team_memory)(int, int) = dlsym(RTLD_DEFAULT, "omp_get_gprivate_limit");
  for (int d = 0; d <= n; d++) MUST(device(uid(d)) == d);
  MUST(device("no such device") == -2 && team_memory(HOST, 0) == 0);
  MUST(strncmp(uid(0), "GPU", 3) ? team_memory(0, 0) == 0 : team_memory(0, 0) >= 48 << 10);
  return 0;
}
