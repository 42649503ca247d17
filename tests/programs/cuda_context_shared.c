/* A CUDA context that the program made is the one that regions run in, memory that it pinned or
   allocated there works in them, and the context outlives a hard pause with its flags unchanged. */
// needs: gpu
#include "check.h"
#include <dlfcn.h>
#define CU(name, ...) MUST(!((int (*)())dlsym(cuda, name))(__VA_ARGS__))
void *llvm_omp_target_lock_mem(void *, size_t, int);
void llvm_omp_target_unlock_mem(void *, int);
enum { N = 1 << 20, YIELD = 2 };

int main(void) {
  void *cuda = dlopen("libcuda.so.1", RTLD_NOW), *context, *current;
  u8 *device, *host = malloc(2 * N);
  unsigned flags;
  int primary_active;
  CU("cuInit", 0);
  CU("cuCtxCreate_v2", &context, YIELD, 0);
  CU("cuMemAlloc_v2", &device, (size_t)N);
  CU("cuMemHostRegister_v2", host, (size_t)N, 3);
  need_devices();
  CU("cuDevicePrimaryCtxGetState", 0, &flags, &primary_active);
  MUST(!primary_active);
  fill_on(0, device, 1000, 1);

  MUST(llvm_omp_target_lock_mem(host + 100, 50, 0) == host + 100);
  llvm_omp_target_unlock_mem(host + 100, 0);
  fill(host, 2 * N, 2);
#pragma omp target data map(tofrom : host[0 : 2 * N]) /* half pinned */
  memset(host, 0, 2 * N);
  MUST(holds(host, 2 * N, 2) && !omp_pause_resource(omp_pause_hard, 0));

  CU("cuCtxGetCurrent", &current);
  CU("cuCtxGetFlags", &flags);
  CU("cuMemcpyDtoH_v2", host, device, (size_t)1000);
  CU("cuMemHostUnregister", host);
  MUST(current == context && (flags & 7) == YIELD && holds(host, 1000, 1));
  return 0;
}
