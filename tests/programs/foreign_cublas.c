/* cuBLAS multiplies mapped matrices whose mapping ends, and whose memory is wanted again, while it is
   still at work. The product is right. Skipped where there is no cuBLAS. */
// needs: gpu
// also: gcc
#include "check.h"
#include "foreign.h"
enum { N = 4096, REPEATS = 16 };

static double *matrix(double value) {
  double *m = malloc(sizeof(double[N][N]));
  for (size_t i = 0; i < (size_t)N * N; i++) m[i] = value;
  return m;
}

int main(void) {
  void *library = dlopen("libcublas.so.13", RTLD_NOW) ?: dlopen("libcublas.so.12", RTLD_NOW), *handle;
  if (!library) return puts(dlerror()), 77;
  need_devices();
  alarm(120);
  foreign_context();
  int (*create)(void **) = dlsym(library, "cublasCreate_v2");
  int (*multiply)(void *, int, int, int, int, int, const double *, const double *, int, const double *, int,
                  const double *, double *, int) = dlsym(library, "cublasDgemm_v2");
  CU(create(&handle));
  double *a = matrix(1), *b = matrix(2), *c = matrix(0), *next = matrix(-7), one = 1;
#pragma omp target data map(tofrom : c[:N * N])
  {
    for (int round = 0; round < 2; round++) {
#pragma omp target data map(to : a[:N * N], b[:N * N]) use_device_ptr(a, b, c)
      for (int i = 0; i < REPEATS; i++) CU(multiply(handle, 0, 0, N, N, N, &one, a, N, b, N, &one, c, N));
#pragma omp target teams distribute parallel for map(to : next[:N * N])
      for (int i = 0; i < N * N; i++) next[i] *= 2;
    }
    CU(cuCtxSynchronize());
  }
  for (size_t i = 0; i < (size_t)N * N; i++) CHECK(c[i] == 2.0 * N * 2 * REPEATS, "element %zu is %g", i, c[i]);
}
