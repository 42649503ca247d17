/* CUDA-style launches: three dimensions, arguments of mixed sizes, shared memory, a stream, a refused shape. */
// needs: gpu 22+
// flags: --driver-mode=g++ -foffload-via-llvm
// says: llvmLaunchKernel: kernel .*count
#include <dlfcn.h>
#include <stdio.h>

extern "C" void *llvm_omp_target_alloc_shared(size_t, int);

__global__ void count(int *total, int step) { __atomic_fetch_add(total, step, __ATOMIC_RELAXED); }

__global__ void mix(char small, double *result, short medium, double large) {
  extern __shared__ double room[];
  room[8000] = small + medium + large;
  *result = *(volatile double *)&room[8000];
}

static int nested(int *total) {
  count<<<1, 1>>>(total, 1000);
  return 2;
}

int main() {
  int *total = (int *)llvm_omp_target_alloc_shared(sizeof(int), 0);
  double *result = (double *)llvm_omp_target_alloc_shared(sizeof(double), 0);
  *total = 0;
  dim3 grid(2), block(5);
  grid.y = 3, grid.z = 4, block.y = 2, block.z = 3;
  count<<<grid, block>>>(total, nested(total));
  mix<<<1, 1, 8001 * sizeof(double)>>>(1, result, 20, 0.5);
  void *stream = nullptr;
  if (((int (*)(void **, unsigned))dlsym(dlopen("libcuda.so.1", RTLD_LAZY), "cuStreamCreate"))(&stream, 1)) return 2;
  count<<<1, 7, 0, stream>>>(total, 1);
  count<<<1, 5000>>>(total, 1);
  printf("%d %g\n", *total, *result);
  return *total != 1000 + 2 * 24 * 30 + 7 || *result != 21.5;
}
