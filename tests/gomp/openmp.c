/* OpenMP on the mock driver. */
#define _GNU_SOURCE
#include "cases.h"
#include <dirent.h>
#include <sched.h>
#include <sys/wait.h>

enum { N = 1000, RESIDENT = MOCK_UNITS * MOCK_WARPS / 8 };
static int data[N];
int variable[3] = {1, 2, 3};
#pragma omp declare target(variable)

static void open_loop(void) {
#pragma omp target teams distribute map(tofrom : data)
  for (int i = 0; i < N; i++) data[i]++;
}
static void bounded_loop(int teams, int threads) {
#pragma omp target teams distribute num_teams(teams) thread_limit(threads) map(tofrom : data)
  for (int i = 0; i < N; i++) data[i]++;
}
#define SHAPE_IS(teams, warps) CHECK(mock.blocks == (teams) && mock.threads[1] == (warps), "%u x %u", mock.blocks, mock.threads[1])

static void teams_keep_within_clauses_and_occupancy(void) {
  open_loop();
  SHAPE_IS(RESIDENT, 8);
  MUST(mock.threads[0] == 32 && mock.shared_bytes == (LIBGOMP >= 14 ? 8192 : 0));
  for (int round = 0; round < 10; round++) {
    mock.block_us = MOCK_COSTLY, bounded_loop(20, 2);
    SHAPE_IS(20, 2);
  }
  bounded_loop(40000, 100);
  SHAPE_IS(MOCK_UNITS, MOCK_WARPS);
#pragma omp target map(tofrom : data)
  data[0]++;
  SHAPE_IS(1, 1);
#pragma omp target map(tofrom : data)
  data[0] += omp_get_num_threads();
  SHAPE_IS(1, 8);
  MUST(data[0] == 14 && data[N - 1] == 12);
}

static void teams_get_their_own_allocator(void) {
#pragma omp target parallel map(tofrom : data)
  data[0] = 1;
  MUST(mock_linked("call (%value_in),__outboard_team_malloc,") && mock_linked("DEF: __outboard_heap_free"));
}

static void stacks_are_kept_until_memory_runs_short(void) {
  open_loop(), bounded_loop(2, 2);
  long allocations = mock.allocations, stacks = RESIDENT * 8 << 17;
  for (int round = 0; round < 5; round++) open_loop(), bounded_loop(2, 2);
  MUST(mock.allocations == allocations && mock.device_bytes > stacks);
  MUST(omp_target_alloc(MOCK_MEMORY - stacks / 2 - (2 << 20), 0));
  open_loop();
  MUST(mock.blocks < RESIDENT);
  ALL_ARE(data, N, 13);
}

/* GCC's device library keeps the shape of a launch in globals.
   The regions have no arguments, whose upload would wait. The mock's kernels use the host's variables. */
static volatile int running, company, entered;
#pragma omp declare target(running, company, entered)
static void kernels_of_threads_take_turns_on_the_same_stacks(void) {
  open_loop();
  long bytes = mock.device_bytes;
  mock.hold = 1;
#pragma omp parallel num_threads(4)
  {
    int me = omp_get_thread_num();
    while (mock.launches < 1 + me) usleep(100);
    if (me == 3) mock.hold = 0;
    else {
#pragma omp target teams
      {
        running++, entered++;
        for (int spin = 0; spin < 5000000; spin++) company |= running > 1;
        running--;
      }
    }
  }
  MUST(entered == 3 && !company && mock.device_bytes == bytes);
}

static void an_upload_lands_behind_another_threads_kernel(void) {
  int *device = omp_target_alloc(sizeof(int), 0), value = 77;
  mock.hold = 1;
#pragma omp parallel num_threads(3)
  {
    int me = omp_get_thread_num();
    while (me && !mock.launches) usleep(100);
    if (me == 0) open_loop();
    if (me == 1) MUST(!omp_target_memcpy(device, &value, sizeof value, 0, 0, 0, HOST) && *device == value);
    if (me == 2) usleep(100000), mock.hold = 0;
  }
}

static void an_image_gets_its_tables(void) {
  double seconds;
  int number;
#pragma omp target device(1) map(from : seconds, number)
  seconds = omp_get_wtime(), number = omp_get_device_num();
  MUST(*(double *)mock_variable("__nvptx_clocktick") == 1e-3 / MOCK_KHZ);
  MUST(LIBGOMP >= 13 || *(int *)mock_variable("__gomp_device_num") == 1);
  int *on_device = mock_variable("variable");
  MUST(on_device[2] == 3);
  on_device[1] = 20;
#pragma omp target update from(variable) device(1)
  MUST(variable[1] == 20);
}

static void copies_stay_inside_allocations(void) {
  int *block = omp_target_alloc(sizeof data, 0), *next = omp_target_alloc(sizeof data, 0), *freed = omp_target_alloc(64, 0);
  omp_target_free(freed, 0);
  MUST(!omp_target_memcpy(next, data, sizeof data, 0, 0, 0, HOST) && !omp_target_memcpy(block, next, sizeof data, 0, 0, 0, 0));
  data[0] = data[N - 1] = 7;
  MUST(omp_target_memcpy(block, data, sizeof data, 1, 0, 0, HOST) && omp_target_memcpy(data, block, sizeof data, 0, 1, HOST, 0));
  MUST(omp_target_memcpy(block, next, sizeof data, 0, 1, 0, 0) && omp_target_memcpy(freed, data, 4, 0, 0, 0, HOST));
  MUST(omp_target_memcpy(NULL, data, 4, 0, 0, 0, HOST) && omp_target_memcpy(block, NULL, 4, 0, 0, 0, HOST));
  MUST(!omp_target_memcpy(NULL, NULL, 0, 0, 0, 0, HOST) && data[0] == 7 && data[N - 1] == 7);
  MUST(!omp_target_memcpy(data, block, sizeof data, 0, 0, HOST, 0));
  ALL_ARE(data, N, 0);
}

static void boxes_take_one_call(void) {
  enum { SIDE = 10 };
  static int back[N];
  int *device = omp_target_alloc(sizeof data, 0), *other = omp_target_alloc(sizeof data, 0);
  for (int i = 0; i < N; i++) data[i] = i;
  for (int skip = 0; skip <= 1; skip++) {
    const size_t volume[] = {3, 4, 5}, here[] = {1, 2, 3}, there[] = {7, 6, 5}, beyond[] = {8, 7, 5}, sizes[] = {SIDE, SIDE, SIDE};
#define BOX(to, from, to_at, from_at, to_device, from_device)                  \
  omp_target_memcpy_rect(to, from, sizeof(int), 3 - skip, volume + skip, to_at + skip, from_at + skip, sizes, sizes, to_device, from_device)
    long calls = mock.rectangles;
    memset(back, 0, sizeof back);
    MUST(!BOX(device, data, there, here, 0, HOST) && !BOX(other, device, here, there, 0, 0) && !BOX(back, other, there, here, HOST, 0));
    MUST(mock.rectangles == calls + (LIBGOMP >= 14 || getenv("LD_PRELOAD") ? 3 : 0));
    for (int i = 0; i < N; i++) {
      int inside = (skip ? i < 100 : i >= 700) && i / 10 % 10 >= 6 && i % 10 >= 5;
      CHECK(back[i] == (inside ? i - (skip ? 42 : 642) : 0), "element %d is %d", i, back[i]);
    }
    MUST(skip || BOX(device, data, beyond, here, 0, HOST));
    static int on_host[N];
    memset(on_host, 0, sizeof on_host);
    MUST(!BOX(on_host, data, there, here, HOST, HOST) && !memcmp(on_host, back, sizeof back));
  }
}

static void upload_and_look(void) {
  long *device = omp_target_alloc(8 + 31, 0), value = 77;
  MUST(!omp_target_memcpy(device, &value, sizeof value, 0, 0, 0, HOST) && *device == value);
}
/* These uploads have the size of the region's arguments, but are the program's own. */
static void code_that_runs_inside_a_region_gets_its_uploads(void) {
  void (*look)(void) = upload_and_look;
  open_loop();
#pragma omp target if (0)
  look();
#pragma omp target device(HOST)
  look();
  double amount = 2;
#pragma omp parallel num_threads(1)
  {
#pragma omp task depend(out : data)
    look(), data[0] = 10;
#pragma omp target depend(inout : data)
    data[0]++;
#pragma omp task depend(out : data)
    look(), data[0] *= 2;
#pragma omp target depend(inout : data)
    data[0] += amount;
  }
  MUST(data[0] == 24);
}

static void add_later(int at) {
#pragma omp target nowait
  data[at]++;
}
/* A barrier waits for tasks, even outside a parallel region. */
static void nowait_regions_end_at_barriers(void) {
  int *mapped = data, *device;
#pragma omp target data map(to : data) use_device_ptr(mapped)
  {
    device = mapped;
#pragma omp for schedule(dynamic)
    for (int i = 0; i < 10; i++) add_later(i);
    ALL_ARE(device, 10, 1);
    add_later(0);
#pragma omp barrier
    MUST(device[0] == 2);
#pragma omp parallel num_threads(3)
    {
#pragma omp single
      mock.hold = 1, add_later(0), mock.hold = 0;
      MUST(device[0] == 3);
    }
  }
}

/* libgomp has bound this thread to one core. */
static void copy_threads_are_not_bound(void) {
  enum { BYTES = 8 << 20 };
  cpu_set_t allowed;
  MUST(!sched_getaffinity(0, sizeof allowed, &allowed) && CPU_COUNT(&allowed) == 1);
  MUST(!omp_target_memcpy(omp_target_alloc(BYTES, 0), calloc(1, BYTES), BYTES, 0, 0, 0, HOST));
  for (int widest = 0; widest != omp_get_num_places(); usleep(1000)) {
    DIR *threads = opendir("/proc/self/task");
    for (struct dirent *thread; (thread = readdir(threads));)
      if (!sched_getaffinity(atoi(thread->d_name), sizeof allowed, &allowed) && CPU_COUNT(&allowed) > widest) widest = CPU_COUNT(&allowed);
    closedir(threads);
  }
}

static void release(void *block) { omp_target_free(block, 0); }
/* With and without an upload that the free would wait for. Each block is too large to be cached. */
static void the_programs_callback_can_free(void) {
  for (int round = 0; round < 8; round++) {
    void *block = omp_target_alloc(MOCK_MEMORY / 4 * 3, 0);
    MUST(block && (round % 2 || !omp_target_memcpy(block, data, sizeof data, 0, 0, 0, HOST)));
    MUST(!cuLaunchHostFunc(NULL, release, block) && !cuStreamSynchronize(NULL));
  }
}

static void a_forked_child_is_refused(void) {
  int status;
  open_loop();
  if (!fork()) exit(omp_target_alloc(8, 0) != NULL);
  MUST(wait(&status) > 0 && status == 0);
}

static void say_devices(void) { printf("%d devices\n", omp_get_num_devices()); }
static void double_free(void) {
  void *block = omp_target_alloc(8, 0);
  omp_target_free(block, 0), omp_target_free(block, 0);
}
static void fault(void) { mock.fault = 719, open_loop(); }

CASES(CASE(teams_keep_within_clauses_and_occupancy), CASE(stacks_are_kept_until_memory_runs_short),
      CASE(kernels_of_threads_take_turns_on_the_same_stacks), CASE(an_image_gets_its_tables), CASE(copies_stay_inside_allocations),
      CASE(boxes_take_one_call), CASE(copy_threads_are_not_bound), CASE(a_forked_child_is_refused), CASE(say_devices), CASE(double_free),
      CASE(the_programs_callback_can_free), CASE(teams_get_their_own_allocator), CASE(an_upload_lands_behind_another_threads_kernel),
      CASE(code_that_runs_inside_a_region_gets_its_uploads), CASE(nowait_regions_end_at_barriers), CASE(fault))
