/* Copies of every size class arrive whole and touch nothing else, however they are staged, pinned or
   pooled, also from several threads at once and into pages never touched before. */
// also: gcc
// run: OUTBOARD_CPU_STAGING=on OUTBOARD_COPY_THREADS=5
// run: OUTBOARD_CPU_STAGING=on OUTBOARD_COPY_THREADS=3 OUTBOARD_STAGING_CAP=4M
// run: OUTBOARD_STAGING_CAP=0 LIBOMPTARGET_MEMORY_MANAGER_THRESHOLD=0
// run: LIBOMPTARGET_LOCK_MAPPED_HOST_BUFFERS=mandatory OUTBOARD_SYNCHRONOUS=1
// run: OUTBOARD_COPY_THREADS=1 LIBOMPTARGET_NUM_INITIAL_STREAMS=4 LIBOMPTARGET_NUM_INITIAL_EVENTS=20
#include "check.h"
#include <sys/mman.h>

static void round_trip(size_t n, unsigned seed) {
  u8 *pages = mmap(NULL, n + 64, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), *out = pages + 13, *in = malloc(n);
  MUST(pages != MAP_FAILED && in);
  fill(in, n, seed);
#pragma omp target teams distribute parallel for map(to : in[0 : n]) map(from : out[0 : n])
  for (size_t i = 0; i < n; i++) out[i] = in[i] * ONE;
  CHECK(holds(out, n, seed) && !out[-1] && !out[n], "%zu bytes", n);
  munmap(pages, n + 64), free(in);
}

/* Rows that fit a staging buffer, rows that threads share, and rows that are longer than a buffer. */
static void box(size_t rows, size_t width) {
  int dev = omp_get_default_device();
  size_t volume[] = {rows, width}, sizes[] = {rows + 2, width + 5}, offsets[] = {1, 3}, n = sizes[0] * sizes[1];
  u8 *in = malloc(n), *out = calloc(n, 1), *d = omp_target_alloc(n, dev);
  fill(in, n, 9);
  MUST(!omp_target_memcpy_rect(d, in, 1, 2, volume, offsets, offsets, sizes, sizes, dev, HOST));
  MUST(!omp_target_memcpy_rect(out, d, 1, 2, volume, offsets, offsets, sizes, sizes, HOST, dev));
  for (size_t i = 0; i < n; i++) MUST(out[i] == (i / sizes[1] - 1 < rows && i % sizes[1] - 3 < width ? in[i] : 0));
  omp_target_free(d, dev), free(in), free(out);
}

int main(void) {
  need_devices();
  alarm(120);
  const size_t sizes[] = {1, 16385, 131072, 131073, 1 << 20, 1048577, 3000001, 20000003};
  for (size_t k = 0; k < COUNT(sizes); k++) round_trip(sizes[k], k);
#pragma omp parallel for num_threads(4) schedule(static, 1)
  for (size_t k = 0; k < COUNT(sizes); k++) round_trip(sizes[k], 100 + k);
  box(100, 7), box(100, 900), box(3000, 900), box(70000, 4), box(40000, 8), box(3, 1200000);
  return 0;
}
