/* A program that cannot tell has its GPU started while it does something else. */
// needs: gpu
// also: gcc
// run: early
// own
// unchecked
// run: OUTBOARD_EARLY_START=off late
// own
// run: exit
// never: outboard:
// unchecked
// run: OMP_TARGET_OFFLOAD=disabled never
// own
#include "check.h"
#define IS(name) (!strcmp(argv[1], name))

static int has_driver(void) {
  char line[512];
  int found = 0;
  FILE *maps = fopen("/proc/self/maps", "r");
  while (fgets(line, sizeof line, maps)) found |= !!strstr(line, "libcuda.so");
  fclose(maps);
  return found;
}

int main(int argc, char **argv) {
  if (IS("exit")) return 0;
  watchdog();
  if (IS("early")) {
    while (!has_driver()) usleep(1000);
  } else {
    usleep(300000);
    MUST(!has_driver());
  }
  if (!IS("never")) need_devices();
  return 0;
}
