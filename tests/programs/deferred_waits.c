/* With deferred waits a program gets the same results, and a fault still names its kernel. */
// needs: gpu
// flags: -g
// run: OUTBOARD_DEFER_WAITS=on results
// run: OUTBOARD_DEFER_WAITS=on addresses
// run: OUTBOARD_DEFER_WAITS=on pinned
// run: OUTBOARD_DEFER_WAITS=on thread
// run: OUTBOARD_DEFER_WAITS=on fault
// fails
// own
// unchecked
// says: went on
// says: error: a fault on .* kernel \w+ \(line @wild of wild\)
// says: error: an earlier target region on device 0: kernel \w+ \(line @wild of wild\)
// run: OUTBOARD_DEFER_WAITS=on fault_then_exit
// fails
// own
// unchecked
// says: error: an earlier target region on device 0: kernel \w+ \(line @wild of wild\)
// run: fault
// fails
// unchecked
// never: went on
// run: chain_fault
// fails
// unchecked
// explains: error: .*target region.* kernel \w+ \(line @chained of chain_fault\)
#include "check.h"
#include <pthread.h>
void *llvm_omp_target_alloc_host(size_t, int);
#define IS(name) (!strcmp(argv[1], name))
enum { N = 1000, SLOW = 100000, LARGE = 1 << 18 };
static long count;

/* Takes a while, so that whoever does not wait for it sees the old value. */
static void slow_increment(volatile long *p) {
#pragma omp target
  {
    long before = *p;
    for (volatile int i = 0; i < SLOW; i++) {}
    *p = before + 1;
  }
}

static void results(void) {
  static long large[LARGE];
  long sum = 0, expected = 0, term[300];
#pragma omp target data map(to : count, sum) map(alloc : term, large)
  for (int step = 1; step <= N; step++) {
    /* Each is overwritten on the host as soon as its construct returns. */
    long mapped[2] = {step, step}, private[400];
    for (int i = 0; i < 400; i++) private[i] = term[i % 300] = step;
    if (step % 97 == 0) slow_increment(&count);
#pragma omp target update to(term)
#pragma omp target map(to : mapped) map(alloc : sum) firstprivate(private)
    sum = sum * 3 % 1000003 + mapped[1] + private[399] + term[299];
    expected = expected * 3 % 1000003 + 3 * step;
#pragma omp target enter data map(to : mapped)
#pragma omp target map(alloc : sum)
    sum += mapped[0];
#pragma omp target exit data map(delete : mapped)
    expected += step;
    if (step % 200 == 0) {
      large[LARGE - 1] = step;
#pragma omp target update to(large)
      large[LARGE - 1] = 0;
#pragma omp target map(alloc : sum)
      sum += large[LARGE - 1];
      expected += step;
      long total = 0;
#pragma omp target teams distribute parallel for reduction(+ : total) map(alloc : sum)
      for (int i = 0; i < 1000; i++) total += sum;
      CHECK(total == 1000 * expected, "step %d", step);
    }
    if (step % 450 == 0) {
#pragma omp target update from(count)
      MUST(count == step / 97);
    }
  }
}

static void addresses(void) {
  long *own = omp_target_alloc(sizeof *own, 0), seen = 0;
  MUST(!omp_target_memcpy(own, &seen, sizeof seen, 0, 0, 0, HOST));
  for (int round = 1; round <= 5; round++) {
    for (int i = 0; i < 3; i++) slow_increment(own);
    MUST(!omp_target_memcpy(&seen, own, sizeof seen, 0, 0, HOST, 0) && seen == 3 * round);
  }
  /* A kernel that still ran after the free would change the next owner's memory. */
  slow_increment(own);
  omp_target_free(own, 0);
  own = omp_target_alloc(sizeof *own, 0);
  fill_on(0, own, sizeof *own, 1);
  MUST(holds_on(0, own, sizeof *own, 1));
  omp_target_free(own, 0);
}

static void *look(void *wanted) {
#pragma omp target update from(count)
  MUST(count == (long)wanted);
  return NULL;
}

static void wild(long *p) {
#pragma omp target map(alloc : count) /* @wild */
  {
    for (volatile int i = 0; i < 100 * SLOW && p != &count; i++) {}
    *p = 1;
  }
}

static void chain_fault(void) {
  for (int i = 0; i < 100; i++) {
#pragma omp target nowait depend(inout : count) map(alloc : count)
    count++;
#pragma omp target nowait depend(inout : count) /* @chained */
    if (i == 50) __builtin_trap();
#pragma omp target nowait depend(inout : count) map(alloc : count)
    count--;
  }
#pragma omp taskwait
}

int main(int argc, char **argv) {
  need_devices();
  setvbuf(stdout, NULL, _IONBF, 0);
  if (IS("results")) return results(), 0;
  if (IS("addresses")) return addresses(), 0;
#pragma omp target enter data map(to : count)
  for (int i = 0; i < 3; i++) slow_increment(&count);
  if (IS("pinned")) {
    long *pinned = llvm_omp_target_alloc_host(sizeof *pinned, 0);
    for (int i = *pinned = 0; i < 3; i++) {
      slow_increment(pinned);
      MUST(*pinned == i + 1);
    }
  } else if (IS("thread")) {
    for (long wanted = 3; wanted < 6; wanted++) {
      pthread_t thread;
      MUST(!pthread_create(&thread, NULL, look, (void *)wanted) && !pthread_join(thread, NULL));
      slow_increment(&count);
    }
  } else if (IS("chain_fault")) {
    chain_fault();
  } else {
    wild(&count), slow_increment(&count), wild((long *)16), slow_increment(&count);
    puts("went on");
    if (IS("fault")) look(0);
  }
  return 0;
}
