/* Do the time and memory of mapping grow faster than the work? Does one kind of work, so many times,
 * on the CPU device, and prints the cost of one. `run` has the arguments. */
#include "../overheads/bench.h"
#include <dlfcn.h>
#include <omp.h>
#include <sys/resource.h>

typedef struct { int n, *v; } Row;
#pragma omp declare mapper(deep : Row r) map(r, r.v[0 : r.n])

static const char *library;
static double started, took;
static long resident, reserved;

static long peak_bytes(void) {
  struct rusage usage;
  getrusage(RUSAGE_SELF, &usage);
  return usage.ru_maxrss * 1024;
}
/* Device memory that was never written is reserved and not resident. */
static long reserved_bytes(void) {
  long pages = 0;
  FILE *statm = fopen("/proc/self/statm", "r");
  CHECK(statm && fscanf(statm, "%ld", &pages) == 1 && !fclose(statm));
  return pages * sysconf(_SC_PAGESIZE);
}
static void start(void) { resident = peak_bytes(), reserved = reserved_bytes(), started = now(); }
static void stop(void) {
  took = now() - started;
  resident = peak_bytes() - resident, reserved = reserved_bytes() - reserved;
}
static void *touched(long bytes) {
  void *memory = NULL;
  CHECK(!posix_memalign(&memory, 4096, bytes));
  return memset(memory, 1, bytes);
}

/* Rows of three numbers. The second half is shifted by `shift` against the first. */
static Row *rows_of(long n, long shift) {
  Row *rows = touched(n * sizeof *rows);
  int *cells = touched((n + 1) * 4 * sizeof *cells);
  for (long i = 0; i < n; i++) rows[i] = (Row){3, cells + (i < n / 2 ? 4 * i : 4 * (i - n / 2) + shift)};
  return rows;
}
static void there_and_back(Row *rows, long n) {
  start();
#pragma omp target data map(mapper(deep), tofrom : rows[0 : n])
#pragma omp target
  rows[n - 1].v[2] = 7;
  stop();
  CHECK(rows[n - 1].v[2] == 7);
}
static void mapper(long n) { there_and_back(rows_of(n, 2 * n), n); }
static void overlapping_mapper(long n) { there_and_back(rows_of(n, 1), n); }

/* The cost of one construct, which should not grow at all. */
static void present_array(long n) {
  Row *rows = rows_of(n, 2 * n);
#pragma omp target enter data map(mapper(deep), to : rows[0 : n])
  start();
  for (int k = 0; k < 1000; k++) {
#pragma omp target data map(tofrom : rows[0 : n])
    ;
  }
  stop();
  took *= n / 1000.0;
}

static void globals(long n) {
  (void)n;
  start();
  void *loaded = dlopen(library, RTLD_NOW);
  CHECK(loaded && ((int (*)(void))dlsym(loaded, "last"))() == 1);
  stop();
}

/* Lengths are constants, since LLVM's runtime cannot take others. */
static void every_other(double *a, long n) {
  a[0] = a[1] = 0;
  start();
  if (n == 100000) {
#pragma omp target update from(a[0 : 100000 : 2])
  } else {
#pragma omp target update from(a[0 : 1000000 : 2])
  }
  stop();
  CHECK(a[0] != 0 && a[1] == 0);
}
static void strided_rows(long n) {
  double *a = touched(2 * n * sizeof *a);
#pragma omp target enter data map(to : a[0 : 2 * n])
  every_other(a, n);
}
static void strided_rows_in_two_mappings(long n) {
  double *a = touched(2 * n * sizeof *a);
#pragma omp target enter data map(to : a[0 : n])
#pragma omp target enter data map(to : a[n : n])
  every_other(a, n);
}

static void aligned_sections(long n) {
  char *a = touched(n * 48);
  start();
  for (long i = 0; i < n; i++) {
#pragma omp target enter data map(to : a[i * 48 : 32])
  }
  stop();
}

static void survivors(long n) {
  char *kept = touched(n * 48), *before = touched(12000), *after = touched(12000);
  start();
  for (long i = 0; i < n; i++) {
    char *one = kept + i * 48;
#pragma omp target enter data map(to : before[0 : 12000], one[0 : 32], after[0 : 12000])
#pragma omp target exit data map(delete : before[0 : 12000], after[0 : 12000])
  }
  stop();
}

int main(int argc, char **argv) {
#define KIND(work) {#work, work}
  static const struct { const char *name; void (*work)(long); } kinds[] = {
      KIND(mapper),       KIND(overlapping_mapper),           KIND(present_array),    KIND(globals),
      KIND(strided_rows), KIND(strided_rows_in_two_mappings), KIND(aligned_sections), KIND(survivors)};
  CHECK(argc == 4);
  library = argv[3];
  long n = atol(argv[2]), on_device = 0;
#pragma omp target map(on_device)
  on_device = !omp_is_initial_device();
  CHECK(on_device);
  for (size_t i = 0; i < COUNT(kinds); i++) {
    if (strcmp(kinds[i].name, argv[1])) continue;
    kinds[i].work(n);
    printf("%.3f us, %ld bytes\n", took * 1e6 / n, (resident > reserved ? resident : reserved) / n);
    return 0;
  }
  return 2;
}
