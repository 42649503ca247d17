/* Without the early start no driver is loaded before the first use, only the device in use gets the image, and the copy
   threads go to sleep when there is nothing to copy. */
// run: OUTBOARD_EARLY_START=off OUTBOARD_CPU_STAGING=on OUTBOARD_COPY_THREADS=4
#include "check.h"
#include <dirent.h>
enum { N = 8 << 20 };

static int lines_with(const char *path, const char *text, const char *more) {
  char line[1024];
  int count = 0;
  FILE *file = fopen(path, "r");
  while (file && fgets(line, sizeof line, file)) count += strstr(line, text) && strstr(line, more);
  return file && !fclose(file) ? count : 0;
}

static int copy_threads(const char *state) {
  char path[300];
  int count = 0;
  DIR *tasks = opendir("/proc/self/task");
  for (struct dirent *task; (task = readdir(tasks));) {
    sprintf(path, "/proc/self/task/%s/stat", task->d_name);
    count += lines_with(path, "(outboard-copy)", state);
  }
  return closedir(tasks), count;
}

int main(void) {
  watchdog();
  MUST(!lines_with("/proc/self/maps", "libcuda", "") && !lines_with("/proc/self/maps", "outboard-image", ""));
  int remote = 0;
#pragma omp target map(from : remote)
  remote = ONE;
  MUST(remote && !copy_threads(""));
  MUST(lines_with("/proc/self/maps", "libcuda", "") || lines_with("/proc/self/maps", "outboard-image", " r-xp ") == 1);
  u8 *p = calloc(N, 1);
#pragma omp target data map(to : p[0 : N])
  {}
  while (copy_threads(") S ") != 3) usleep(1000);
  return 0;
}
