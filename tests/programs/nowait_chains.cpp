/* Regions that depend on each other are queued without waits, and nothing else can tell. */
// flags: -g -Wno-openmp-mapping -Wl,--wrap=__tgt_target_kernel
// run: order
// run: others
// run: returns
// run: threads
// run: objects
// run: LIBOMP_USE_HIDDEN_HELPER_TASK=0 reused
// run: OMP_CANCELLATION=true others
// run: LIBOMP_USE_HIDDEN_HELPER_TASK=0 order
// run: queued
// own
// unchecked
#include "check.h"
extern "C" void *llvm_omp_target_alloc_host(size_t, int);
#define IS(name) (!strcmp(argv[1], name))
enum { N = 700, SLOW = 300000 };
static int token;

/* Holds back the tasks that depend on the token until they have all been created. */
struct Gate {
  omp_event_handle_t event;
  Gate() {
    omp_event_handle_t made;
#pragma omp task detach(made) depend(inout : token)
    {}
    event = made;
  }
  ~Gate() {
    omp_fulfill_event(event);
#pragma omp taskwait
  }
};

/* Takes a while, so that whoever does not wait for it sees the old value. */
static void slow_increment(volatile long *count, int on_device = 1) {
#pragma omp target nowait depend(inout : token) is_device_ptr(count) if (on_device)
  {
    long before = *count;
    for (volatile int i = 0; i < SLOW; i = i + 1) {}
    *count = before + 1;
  }
}

template <int WORDS> struct Words { long at[WORDS]; };
template <int WORDS> static void add_private(long *sum, long value) {
  /* clang reads it only when the task runs, so it must outlast this call. */
  Words<WORDS> &words = *new Words<WORDS>;
  for (long &word : words.at) word = value;
#pragma omp target nowait depend(inout : token) map(alloc : sum[0 : 1]) firstprivate(words)
  *sum = *sum * 3 % 1000003 + words.at[0] + words.at[WORDS - 1];
}

static void order(void) {
  static long values[N];
  long *a = values, sum = 0, expected = 0;
#pragma omp target data map(tofrom : a[0 : N], sum)
  {
    Gate gate;
    for (int i = 0; i < N; i++) {
#pragma omp target nowait depend(inout : token) map(alloc : a[0 : N])
      a[i] = ONE * (i ? a[i - 1] + 1 : 1);
      /* Together they are more than a staging buffer holds, and the largest is not staged. */
      if (i % 50 == 7) add_private<20000>(&sum, i);
      else if (i % 2) add_private<1500>(&sum, i);
      else add_private<2>(&sum, i);
      expected = expected * 3 % 1000003 + 2 * i;
    }
  }
  for (int i = 0; i < N; i++) MUST(a[i] == i + 1);
  CHECK(sum == expected, "%ld, not %ld", sum, expected);
}

static void others(volatile long *count) {
  long seen[4] = {}, copy = 0, other_token = 0;
  for (int round = 0; round < 2; round++) {
    *count = 0;
    {
      Gate gate;
      slow_increment(count), slow_increment(count);
#pragma omp task depend(in : token) shared(seen)
      seen[0] = *count;
      slow_increment(count), slow_increment(count);
      slow_increment(count, 0);
      slow_increment(count), slow_increment(count);
      omp_depend_t object;
#pragma omp depobj(object) depend(inout : token)
      MUST(!omp_target_memcpy_async(seen + 1, (void *)count, sizeof *count, 0, 0, HOST, HOST, 1, &object));
      slow_increment(count), slow_increment(count);
      /* Its upload reads what the kernels in front of it write. */
#pragma omp target nowait depend(inout : token) map(to : count[0 : 1]) map(from : seen[2 : 1])
      seen[2] = *count;
      slow_increment(count);
      /* This one follows the chain, but a task that depends on the token need not follow it. */
#pragma omp target nowait depend(in : token) depend(out : other_token)
      {}
#pragma omp task depend(in : token) shared(seen)
      seen[3] = *count;
      slow_increment(count), slow_increment(count);
    }
    CHECK(seen[0] == 2 && seen[1] == 7 && seen[2] == 9 && seen[3] == 10 && *count == 12, "%ld %ld %ld %ld %ld", seen[0], seen[1],
          seen[2], seen[3], *count);
    for (int i = 0; i < 5; i++) slow_increment(count);
#pragma omp taskwait depend(in : token)
    MUST(*count == 17);
#pragma omp taskgroup
    for (int i = 0; i < 5; i++) slow_increment(count);
    MUST(*count == 22);
  }
}

static void returns(void) {
  long count = 0, sums[40] = {}, *sum = sums;
#pragma omp target data map(to : count)
  {
    Gate gate;
    for (int i = 0; i < 40; i++) {
      for (int k = 0; k < 3; k++) {
#pragma omp target nowait depend(inout : token) map(alloc : count)
        count += ONE;
      }
      if (i % 2) {
#pragma omp target teams distribute parallel for nowait depend(inout : token) map(alloc : count) map(sum[i : 1]) reduction(+ : sum[i : 1])
        for (int k = 0; k < 1000; k++) sum[i] += count;
      } else {
#pragma omp target update from(count) nowait depend(inout : token)
      }
    }
  }
  MUST(count == 39 * 3);
  for (int i = 1; i < 40; i += 2) MUST(sums[i] == 3000 * (i + 1));
}

/* Each thread has a chain on its own part of an array, which only the regions themselves map. */
static void threads(void) {
  static long shared[4];
#pragma omp parallel num_threads(4)
  {
    int me = omp_get_thread_num();
    for (int i = 0; i < N; i++) {
#pragma omp target nowait depend(inout : shared[me]) map(tofrom : shared)
      shared[me] += ONE;
    }
  }
  for (long count : shared) CHECK(count == N, "%ld", count);
}

static int live;
struct Counted {
  int one = 1;
  Counted() { count(1); }
  Counted(const Counted &) { count(1); }
  ~Counted() { count(-1); }
  static void count(int change);
};
#pragma omp begin declare variant match(device = {kind(nohost)})
static void count_on_host(int) {}
#pragma omp end declare variant
#pragma omp begin declare variant match(device = {kind(host)})
static void count_on_host(int change) { __atomic_fetch_add(&live, change, __ATOMIC_SEQ_CST); }
#pragma omp end declare variant
void Counted::count(int change) { count_on_host(change); }

/* A task's private objects are destroyed once, however long it takes, and before its dependents start. */
static void objects(void) {
  long sum = 0;
#pragma omp target enter data map(to : sum)
  {
    Counted counted;
    for (int i = 0; i < 10; i++) {
#pragma omp target nowait depend(inout : token) map(alloc : sum) firstprivate(counted)
      {
        for (volatile int k = 0; k < SLOW; k = k + 1) {}
        sum += counted.one;
      }
    }
#pragma omp target exit data map(from : sum) depend(in : token)
    CHECK(live == 1, "%d objects", live);
  }
  MUST(sum == 10);
}

/* A host task that gets the address of an earlier target task is not taken for one. */
static void reused(void) {
  long given = 0, seen = 0;
#pragma omp target nowait
  {}
#pragma omp taskwait
  {
    Gate gate;
#pragma omp target nowait depend(inout : token) map(to : given) map(from : seen)
    seen = given;
    usleep(100000);
    given = 42;
  }
  MUST(seen == 42);
}

/* The launch that brings this to zero sets the flag. */
static int launches_left = -1;
static volatile long *launched;
extern "C" int __real___tgt_target_kernel(void *, int64_t, int, int, void *, void *);
extern "C" int __wrap___tgt_target_kernel(void *location, int64_t device, int teams, int threads, void *kernel, void *arguments) {
  if (launched && !--launches_left) *launched = 1;
  return __real___tgt_target_kernel(location, device, teams, threads, kernel, arguments);
}

static void await_flag(volatile long *flag) {
#pragma omp target nowait depend(inout : token) is_device_ptr(flag)
  while (!*flag) {}
}

/* The first kernel ends only when the hundredth region of its chain is launched. */
static void queued(volatile long *flag) {
  *flag = 1;
  await_flag(flag);
#pragma omp taskwait
  *flag = 0, launches_left = 100, launched = flag;
  Gate gate;
  for (int i = 0; i < 100; i++) await_flag(flag);
}

int main(int argc, char **argv) {
  need_devices();
  volatile long *pinned = (long *)llvm_omp_target_alloc_host(sizeof *pinned, 0);
  if (IS("threads")) return threads(), 0;
#pragma omp parallel num_threads(2)
#pragma omp masked
  {
    if (IS("order")) order(), order();
    if (IS("others")) others(pinned);
    if (IS("returns")) returns(), returns();
    if (IS("objects")) objects();
    if (IS("reused")) reused();
    if (IS("queued")) queued(pinned);
  }
  return 0;
}
