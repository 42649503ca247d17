/* Processes share one GPU without starving each other through cached memory. This fills the card,
   so nothing else may use it meanwhile. The first process is plain CUDA, and directs the others. */
#include "../programs/check.h"
#include <dlfcn.h>
#include <sys/wait.h>
#define CU(name, ...) MUST(!((int (*)())dlsym(cuda, name))(__VA_ARGS__))
enum { WORKERS = 5, HOARDER = 4, ROUNDS = 15, EDGE = 256 };

static void *cuda;
static FILE *orders[WORKERS], *replies[WORKERS];

/* Uses and frees a buffer of each size that it reads, and says whether it got one. */
static int work(void) {
  need_devices();
  for (size_t size; scanf("%zu", &size) == 1; fflush(stdout)) {
    u8 *buffer = omp_target_alloc(size, 0);
    if (buffer) {
      fill_on(0, buffer + size - EDGE, EDGE, getpid());
      MUST(holds_on(0, buffer + size - EDGE, EDGE, getpid()));
    }
    omp_target_free(buffer, 0);
    putchar(buffer ? 'y' : 'n');
  }
  return 0;
}

static void start(int worker) {
  int down[2], up[2];
  MUST(!pipe(down) && !pipe(up));
  if (!fork()) {
    dup2(down[0], 0), dup2(up[1], 1);
    for (int file = 3; file < 64; file++) close(file);
    if (worker == HOARDER) setenv("OUTBOARD_CACHE_KEEP", "1024G", 1);
    execl("/proc/self/exe", "share_gpu", "work", NULL);
    _exit(1);
  }
  close(down[0]), close(up[1]);
  orders[worker] = fdopen(down[1], "w"), replies[worker] = fdopen(up[0], "r");
}

static int uses(int worker, size_t size) {
  fprintf(orders[worker], "%zu\n", size), fflush(orders[worker]);
  int reply = fgetc(replies[worker]);
  CHECK(reply == 'y' || reply == 'n', "worker %d failed", worker);
  return reply == 'y';
}

static size_t free_bytes(void) {
  size_t free, total;
  CU("cuMemGetInfo_v2", &free, &total);
  return free;
}

/* Has a worker cache a buffer while the card is empty, and then leaves no room for a second one.
   A buffer that is used once is not cached, and neither is one on a full card. */
static void cache_then_fill(int worker, size_t buffer) {
  static void *ballast;
  if (ballast) CU("cuMemFree_v2", ballast);
  size_t before = free_bytes();
  for (int use = 0; free_bytes() + buffer / 2 > before; use++) MUST(use < ROUNDS && uses(worker, buffer));
  CU("cuMemAlloc_v2", &ballast, before - buffer * 3 / 2);
  MUST(free_bytes() < buffer);
}

static void lap(const char *what) {
  static double last;
  if (what) printf("%5.2f s  %s\n", omp_get_wtime() - last, what), fflush(stdout);
  last = omp_get_wtime();
}

int main(int argc, char **argv) {
  if (argc > 1) return work();
  watchdog();
  for (int worker = 0; worker < WORKERS; worker++) start(worker);
  void *context;
  size_t total;
  MUST(cuda = dlopen("libcuda.so.1", RTLD_NOW));
  CU("cuInit", 0);
  CU("cuDevicePrimaryCtxRetain", &context, 0);
  CU("cuCtxSetCurrent", context);
  CU("cuDeviceTotalMem_v2", &total, 0);
  for (int worker = 0; worker < WORKERS; worker++) MUST(uses(worker, EDGE));
  /* Small enough to be cached, and far more than may be kept. */
  size_t buffer = total / 40;

  cache_then_fill(0, buffer);
  lap(NULL);
  while (free_bytes() < buffer) MUST(uses(0, EDGE));
  lap("plain CUDA sees the memory that a busy process had cached");

  cache_then_fill(1, buffer);
  lap(NULL);
  MUST(uses(2, buffer));
  lap("a process gets the memory that an idle one had cached");

  for (int turn = 0; turn < ROUNDS * HOARDER; turn++) MUST(uses(turn % HOARDER, buffer));
  lap("four processes take 60 turns with room for one, and one of them is new to it");
  for (int worker = 0; worker < HOARDER; worker++) MUST(uses(worker, buffer) && free_bytes() > buffer);

  cache_then_fill(HOARDER, buffer);
  lap(NULL);
  MUST(!uses(0, buffer));
  lap("a process gives up on memory that another is set to keep");

  for (int worker = 0, status; worker < WORKERS; worker++)
    MUST(!fclose(orders[worker]) && wait(&status) > 0 && status == 0);
  return 0;
}
