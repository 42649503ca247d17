/* How good is the launch shape that the runtime picks? Times five loops on resident data with no clauses,
   and with the best num_teams x thread_limit of a sweep. The winners are timed afresh, in turns with the
   runtime's shape. clang limits a kernel without clauses to 128 threads a team, so the best shape within
   that limit is shown too. Usage: shapes [MULTIPROCESSORS], by default 132. */
#include <math.h>
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { TRIAD, DOT, STENCIL, GATHER, UNEVEN, KERNELS, LARGEST = 26, TURNS = 15 };
static const char *const names[] = {"triad", "dot", "stencil", "gather", "uneven"};
typedef struct { int teams, threads; } Shape; /* no teams: no clauses */
static double *A, *B, *C;
static int *INDEX;

#define PRAGMA(...) _Pragma(#__VA_ARGS__)
#define LOOP(...) PRAGMA(omp target teams distribute parallel for is_device_ptr(a, b, c, index) __VA_ARGS__)
#define SHAPED(clause, ...) \
  if (!s.teams) { LOOP(clause) __VA_ARGS__ } \
  else { LOOP(clause num_teams(s.teams) thread_limit(s.threads)) __VA_ARGS__ }
#define EACH for (int i = 0; i < n; i++)

static void fail(const char *why) { fprintf(stderr, "FAIL: %s\n", why), exit(1); }

static void run(int kernel, int bits, Shape s) {
  double *a = A, *b = B, *c = C, sum = 0;
  int *index = INDEX, n = 1 << bits, w = 1 << bits / 2;
  if (kernel == TRIAD) { SHAPED(, EACH a[i] = b[i] + 3 * c[i];) }
  if (kernel == DOT) { SHAPED(reduction(+ : sum), EACH sum += b[i] * c[i];) }
  if (kernel == STENCIL) {
    SHAPED(collapse(2), for (int y = 1; y < w - 1; y++) for (int x = 1; x < w - 1; x++)
      a[y * w + x] = (b[y * w + x - 1] + b[y * w + x + 1] + b[y * w + x - w] + b[y * w + x + w]) / 4;)
  }
  if (kernel == GATHER) { SHAPED(, EACH a[i] = b[index[i] & (n - 1)];) }
  if (kernel == UNEVEN) { /* up to 15 steps at random, and up to 255 more towards the end */
    SHAPED(, EACH {
      double x = b[i];
      for (int k = (index[i] & 15) + (i >> (bits - 8)); k > 0; k--) x = x * 0.999 + 0.5;
      a[i] = x;
    })
  }
  if (kernel == DOT && sum != 3.0 * n) fail("wrong dot product");
}

/* Sums what a loop writes, which must be the same in every shape. */
static unsigned long checksum(int kernel, int bits, Shape s) {
  double *a = A, *b = B, *c = C;
  int *index = INDEX, n = 1 << bits;
  unsigned long sum = 0;
  LOOP() EACH a[i] = 0;
  run(kernel, bits, s);
  LOOP(reduction(+ : sum)) EACH sum += (unsigned long)(a[i] * 1024) * (i % 251 + 1);
  return sum;
}

static double now_us(void) { /* libomp's omp_get_wtime counts whole microseconds */
  struct timespec t;
  clock_gettime(CLOCK_MONOTONIC, &t);
  return t.tv_sec * 1e6 + t.tv_nsec / 1e3;
}
static int ascending(const void *x, const void *y) { return (*(double *)x > *(double *)y) - (*(double *)x < *(double *)y); }
static double median(double *t, int n) { return qsort(t, n, sizeof *t, ascending), t[n / 2]; }

/* The median of about 2 ms of launches, in microseconds. Stops after two that take over `hopeless`. */
static double measure(int kernel, int bits, Shape s, double hopeless) {
  double t[63], total = 0;
  int n = 0;
  while (n < 63 && (n < 3 || total < 2000) && !(n == 2 && fmin(t[0], t[1]) > hopeless)) {
    double start = now_us();
    run(kernel, bits, s);
    total += t[n++] = now_us() - start;
  }
  return median(t, n);
}

int main(int argc, char **argv) {
  int units = argc > 1 ? atoi(argv[1]) : 132, n = 1 << LARGEST, device = omp_get_default_device(), cells = 0;
  if (units < 16 || !omp_get_num_devices()) fail("it needs a device of 16 multiprocessors or more");
  double *a = A = omp_target_alloc(n * sizeof *a, device), *b = B = omp_target_alloc(n * sizeof *b, device);
  double *c = C = omp_target_alloc(n * sizeof *c, device), logs[3] = {0}, worst = 0;
  int *index = INDEX = omp_target_alloc(n * sizeof *index, device);
  if (!a || !b || !c || !index) fail("no device memory");
  LOOP() EACH {
    unsigned h = i * 2654435761u;
    a[i] = 0, b[i] = i % 2 + 1, c[i] = 2, index[i] = (h ^ h >> 15) * 2246822519u >> 6;
  }
  setvbuf(stdout, NULL, _IOLBF, 0);
  printf("kernel   size    own us   best us  teams x threads  own/best | <=128: us  teams x threads  own/best\n");
  for (int kernel = 0; kernel < KERNELS; kernel++)
    for (int bits = 14; bits <= LARGEST; bits += 4, cells++) {
      Shape shapes[3] = {{0}}; /* the runtime's, the best, and the best of at most 128 threads */
      double least = INFINITY, t[3][TURNS], us[3];
      for (int threads = 32; threads <= 1024; threads *= 2) {
        int full = (1 << bits) / threads; /* one iteration for each thread */
        for (int k = 0, teams = 0; teams < full; k++) {
          teams = fmin(((long)units << k) / 16, full);
          if (full / teams > 4096) continue;
          double time = measure(kernel, bits, (Shape){teams, threads}, 1.5 * least);
          if (time < least) least = time, shapes[1] = (Shape){teams, threads};
          if (time > 3 * least && teams >= 32 * units) break;
        }
        if (threads == 128) shapes[2] = shapes[1];
      }
      unsigned long own = checksum(kernel, bits, shapes[0]);
      if (kernel != DOT && (!own || own != checksum(kernel, bits, shapes[2]))) fail("the results depend on the shape");
      for (int turn = 0; turn < TURNS; turn++)
        for (int s = 0; s < 3; s++) t[s][turn] = measure(kernel, bits, shapes[s], INFINITY);
      for (int s = 0; s < 3; s++) us[s] = median(t[s], TURNS), logs[s] += log(us[0] / us[s]);
      worst = fmax(worst, us[0] / us[2]);
      printf("%-8s 2^%d %9.1f", names[kernel], bits, us[0]);
      for (int s = 1; s < 3; s++)
        printf(" %9.1f %7d x %-6d %9.2f%s", us[s], shapes[s].teams, shapes[s].threads, us[0] / us[s], s == 1 ? " |" : "\n");
    }
  printf("geometric mean of own/best: %.3f; within 128 threads: %.3f, and at worst %.2f\n",
         exp(logs[1] / cells), exp(logs[2] / cells), worst);
  return 0;
}
