/* Sixteen threads mix every kind of operation and check each result, and memory stays flat.
   The argument is the number of operations. */
// flags: -pthread
// run: 200000
#include "check.h"
#include <dlfcn.h>
#include <pthread.h>
#include <semaphore.h>

enum { THREADS = 16, SLOTS = 16, LARGEST = 300 << 10, PHASES = 4 };
static long shared_count[THREADS], operations;
static pthread_barrier_t phase_end;

struct worker {
  uint64_t random;
  int number, device;
  long done, shared_adds;
  sem_t may_exit;
  u8 out[LARGEST], back[LARGEST], source[LARGEST + 256];
  /* Device memory and mappings that live across many operations, and where in `source` they came from. */
  struct { u8 *device; size_t len, from; } blocks[SLOTS];
  struct { u8 host[2048]; size_t len, from; } maps[SLOTS];
};

static size_t any_size(struct worker *w) {
  return 1 + rnd(&w->random, rnd(&w->random, 500) ? 2048 : LARGEST);
}

/* Each of these returns how many operations it made. */
static int replace_block(struct worker *w) {
  __typeof__(*w->blocks) *block = &w->blocks[rnd(&w->random, SLOTS)];
  int had = block->device != NULL;
  if (had) {
    MUST(!omp_target_memcpy(w->back, block->device, block->len, 0, 0, HOST, w->device));
    MUST(!memcmp(w->back, w->source + block->from, block->len));
    omp_target_free(block->device, w->device);
  }
  block->len = any_size(w), block->from = rnd(&w->random, 256);
  MUST((block->device = omp_target_alloc(block->len, w->device)));
  MUST(!omp_target_memcpy(block->device, w->source, block->len, 0, block->from, w->device, HOST));
  return 2 + 2 * had;
}

static int replace_mapping(struct worker *w) {
  __typeof__(*w->maps) *map = &w->maps[rnd(&w->random, SLOTS)];
  u8 *host = map->host;
  int had = map->len != 0;
  if (had) {
#pragma omp target update from(host[0 : 1]) device(w->device)
    MUST(host[0] == w->source[map->from]);
#pragma omp target exit data map(from : host[0 : map->len]) device(w->device)
    MUST(!memcmp(host, w->source + map->from, map->len));
  }
  map->len = 1 + rnd(&w->random, sizeof map->host), map->from = rnd(&w->random, 256);
  memcpy(host, w->source + map->from, map->len);
#pragma omp target enter data map(to : host[0 : map->len]) device(w->device)
  memset(host, 0, map->len);
  return 1 + 2 * had;
}

static int region(struct worker *w, int deferred) {
  size_t len = any_size(w), at = rnd(&w->random, len);
  u8 *in = w->source + rnd(&w->random, 256), *out = w->out;
  memcpy(out, in, len);
  if (deferred) {
#pragma omp target map(to : in[0 : len]) map(out[0 : len]) device(w->device) nowait
    out[at] += in[len - 1] + ONE;
#pragma omp taskwait
  } else {
#pragma omp target map(to : in[0 : len]) map(out[0 : len]) device(w->device)
    out[at] += in[len - 1] + ONE;
  }
  out[at] -= in[len - 1] + 1;
  MUST(!memcmp(out, in, len));
  return 1;
}

/* Every thread maps this one array, and adds to its own element. */
static int shared_region(struct worker *w) {
  long seen = 0, *counts = shared_count;
  int mine = w->number;
#pragma omp target map(counts[0 : THREADS]) map(from : seen) device(0)
  seen = counts[mine] += ONE;
  MUST(seen == ++w->shared_adds);
  return 1;
}

static int rectangle(struct worker *w) {
  size_t whole[] = {32, 32}, part[] = {1 + rnd(&w->random, 16), 1 + rnd(&w->random, 16)};
  size_t corner[] = {rnd(&w->random, 16), rnd(&w->random, 16)};
  u8 *device = omp_target_alloc(1024, w->device);
  MUST(device && !omp_target_memcpy(device, w->source, 1024, 0, 0, w->device, HOST));
  memset(w->back, 0, 1024);
  MUST(!omp_target_memcpy_rect(w->back, device, 1, 2, part, corner, corner, whole, whole, HOST, w->device));
  for (size_t i = 0; i < 1024; i++)
    MUST(w->back[i] == (i / 32 - corner[0] < part[0] && i % 32 - corner[1] < part[1] ? w->source[i] : 0));
  omp_target_free(device, w->device);
  return 4;
}

static void *work(void *argument) {
  struct worker *w = argument;
  for (int phase = 1; phase <= PHASES; phase++) {
    while (w->done < operations / THREADS * phase / PHASES) {
      unsigned pick = rnd(&w->random, 100);
      w->done += pick < 25   ? replace_block(w)
                 : pick < 50 ? replace_mapping(w)
                 : pick < 80 ? region(w, pick == 50)
                 : pick < 90 ? shared_region(w)
                             : rectangle(w);
    }
    /* Twice, so that memory is measured between. */
    pthread_barrier_wait(&phase_end), pthread_barrier_wait(&phase_end);
  }
  /* One at a time: after a `nowait` region, libomp can hang when two threads exit together. */
  MUST(!sem_wait(&w->may_exit));
  return NULL;
}

static double resident_mib(void) {
  long pages = 0;
  FILE *statm = fopen("/proc/self/statm", "r");
  MUST(fscanf(statm, "%*d %ld", &pages) == 1 && !fclose(statm));
  return (double)pages * sysconf(_SC_PAGESIZE) / (1 << 20);
}

/* 0 on the CPU device, whose memory is a part of the resident set. */
static double gpu_mib(void) {
  void *cuda = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
  size_t available = 0, total = 0;
  if (cuda) MUST(!((int (*)(size_t *, size_t *))dlsym(cuda, "cuMemGetInfo_v2"))(&available, &total));
  return (double)(total - available) / (1 << 20);
}

int main(int argc, char **argv) {
  int devices = need_devices();
  MUST(argc > 1 && (operations = atol(argv[argc - 1])) > 0);
  alarm(120 + operations / 5000);
  static struct worker workers[THREADS];
  pthread_t threads[THREADS];
  pthread_barrier_init(&phase_end, NULL, THREADS + 1);
  for (int i = 0; i < THREADS; i++) {
    workers[i].random = workers[i].number = i, workers[i].device = i % devices;
    fill(workers[i].source, sizeof workers[i].source, i);
    MUST(!sem_init(&workers[i].may_exit, 0, 0));
    MUST(!pthread_create(&threads[i], NULL, work, &workers[i]));
  }
  double host[PHASES], gpu[PHASES];
  for (int phase = 0; phase < PHASES; phase++) {
    pthread_barrier_wait(&phase_end);
    host[phase] = resident_mib(), gpu[phase] = gpu_mib();
    printf("%ld operations: %.1f MiB resident, %.0f MiB on the GPU\n", operations / PHASES * (phase + 1), host[phase], gpu[phase]);
    pthread_barrier_wait(&phase_end);
  }
  for (int i = 0; i < THREADS; i++) MUST(!sem_post(&workers[i].may_exit) && !pthread_join(threads[i], NULL));
  for (int i = 0; i < THREADS; i++) MUST(shared_count[i] == workers[i].shared_adds);
  /* The first half warms the pools. Other processes may change what the GPU holds, so that is only shown. */
  CHECK(host[PHASES - 1] < host[PHASES / 2 - 1] * 1.1 + 8, "memory grew");
  return 0;
}
