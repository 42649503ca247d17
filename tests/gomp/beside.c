/* OpenMP beside the program's own CUDA work, on the mock driver. It is built by GCC and by clang. */
#include "cases.h"

enum { ROUNDS = 700, OLD = 0xdead, LARGE = MOCK_MEMORY / 16 };
static const size_t sizes[] = {512, 12 << 10, 256 << 10};
static int host[(256 << 10) / sizeof(int)];

static void region(int device) {
#pragma omp target device(device) map(to : host[:1])
  (void)host[0];
}

/* The mock's streams do nothing until they are waited for, so this work is as late as it can be. */
static void *own_stream(void) {
  void *stream;
  region(0);
  MUST(!cuStreamCreate(&stream, 1));
  return stream;
}

static void freed_memory_outlasts_the_programs_work(void) {
  void *stream = own_stream();
  for (size_t *bytes = (size_t *)sizes; bytes < sizes + COUNT(sizes); bytes++)
    for (int round = 0; round < ROUNDS; round++) {
      int *old = omp_target_alloc(*bytes, 0), count = *bytes / sizeof(int);
      MUST(!cuMemsetD32Async(old, OLD, count, stream));
      omp_target_free(old, 0);
      int *fresh = omp_target_alloc(*bytes, 0);
      MUST(!omp_target_memcpy(fresh, host, *bytes, 0, 0, 0, HOST) && !cuStreamSynchronize(stream));
      ALL_ARE(fresh, count, 0);
      omp_target_free(fresh, 0);
    }
  CHECK(mock.device_bytes < MOCK_MEMORY / 8, "%ld bytes are held", mock.device_bytes);
}

static void unmapped_memory_outlasts_the_programs_work(void) {
  void *stream = own_stream();
  int *data = host;
  for (size_t *bytes = (size_t *)sizes; bytes < sizes + COUNT(sizes); bytes++)
    for (int round = 0, count = *bytes / sizeof(int); round < ROUNDS; round++) {
#pragma omp target data map(alloc : data[:count]) use_device_ptr(data)
      MUST(!cuMemsetD32Async(data, OLD, count, stream));
#pragma omp target data map(to : data[:count]) use_device_ptr(data)
      {
        MUST(!cuStreamSynchronize(stream));
        ALL_ARE(data, count, 0);
      }
    }
  CHECK(mock.device_bytes < MOCK_MEMORY / 8, "%ld bytes are held", mock.device_bytes);
}

static void one_fence_serves_many_frees_and_spoils_no_capture(void) {
  region(0);
  for (int mode = MOCK_GLOBAL; mode <= MOCK_THREAD_LOCAL; mode++) {
    long waits = mock.device_waits;
    mock.capture = mode;
    for (int round = 0; round < ROUNDS; round++) omp_target_free(omp_target_alloc(sizes[1], 0), 0);
    waits = mock.device_waits - waits;
    CHECK(waits > 0 && waits < ROUNDS / 32, "%ld waits", waits);
    omp_target_free(omp_target_alloc(LARGE * 4, 0), 0);
    omp_target_free(omp_target_alloc(LARGE / 2, 0), 0);
    sleep(1);
    MUST(!mock.spoilt);
  }
}

static void the_idle_trim_frees_nothing_after_a_reset(void) {
  region(0);
  void *blocks[3];
  for (size_t i = 0; i < COUNT(blocks); i++) MUST(blocks[i] = omp_target_alloc(LARGE / 8, 0));
  for (size_t i = 0; i < COUNT(blocks); i++) omp_target_free(blocks[i], 0);
  if (getenv("RESET")) mock_reset();
  long held = mock.device_bytes;
  for (int tenth = 0; tenth < (getenv("RESET") ? 10 : 100) && mock.device_bytes == held; tenth++) usleep(100000);
  puts(mock.device_bytes == held ? "nothing was freed" : "something was freed");
}

/* Starts from device 0, as a program that has called cudaSetDevice(0). */
#define LEAVES(want, step)                                                     \
  do {                                                                         \
    int now;                                                                   \
    MUST(!cuCtxSetCurrent(first));                                             \
    step;                                                                      \
    CHECK(!cuCtxGetDevice(&now) && now == (want), "device %d is current after %s", now, #step); \
  } while (0)

static void enter(void) {
#pragma omp target enter data map(alloc : host) device(1)
}
static void update(void) {
#pragma omp target update to(host) device(1)
}
static void leave(void) {
#pragma omp target exit data map(release : host) device(1)
}

static void the_last_device_used_is_current(void) {
  void *first, *block;
  MUST(!cuInit(0) && !cuDevicePrimaryCtxRetain(&first, 0));
  /* The second round is served from the heap, with no need to call the driver. */
  for (int round = 0; round < 2; round++) {
    LEAVES(1, region(1));
    LEAVES(0, (region(1), region(0)));
    LEAVES(1, block = omp_target_alloc(sizeof host, 1));
    LEAVES(1, omp_target_memcpy(block, host, sizeof host, 0, 0, 1, HOST));
    LEAVES(1, omp_target_memcpy(host, block, sizeof host, 0, 0, HOST, 1));
    LEAVES(1, omp_target_free(block, 1));
    LEAVES(1, enter());
    LEAVES(0, omp_target_is_present(host, 1));
    LEAVES(1, update());
#ifdef __clang__
    LEAVES(0, (enter(), leave()));
#endif
    LEAVES(1, leave());
  }
}

static void a_region_ends_behind_the_programs_work(void) {
  void *stream = own_stream();
  int *theirs;
  MUST(!cuMemAlloc_v2((void **)&theirs, sizeof host) && !cuMemsetD32Async(theirs, 7, COUNT(host), stream));
  region(0);
  ALL_ARE(theirs, COUNT(host), 7);
}

static void say_devices(void) { printf("%d devices\n", omp_get_num_devices()); }

CASES(CASE(freed_memory_outlasts_the_programs_work), CASE(unmapped_memory_outlasts_the_programs_work),
      CASE(one_fence_serves_many_frees_and_spoils_no_capture), CASE(the_idle_trim_frees_nothing_after_a_reset),
      CASE(the_last_device_used_is_current), CASE(a_region_ends_behind_the_programs_work), CASE(say_devices))
