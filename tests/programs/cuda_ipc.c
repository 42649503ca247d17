/* Another process reaches pooled and mapped memory through CUDA IPC, as GPU-aware MPI does: by the
   handle of the driver's allocation around a pointer, and the pointer's offset in it. */
// needs: gpu
#include "check.h"
#include <dlfcn.h>
#include <sys/wait.h>
#define CU(name, ...) MUST(!((int (*)(CU_##name))dlsym(cuda, #name))(__VA_ARGS__))
typedef struct { char bytes[64]; } Handle;
#define CU_cuDevicePrimaryCtxRetain void **, int
#define CU_cuCtxSetCurrent void *
#define CU_cuMemGetAddressRange_v2 u8 **, size_t *, u8 *
#define CU_cuIpcGetMemHandle Handle *, u8 *
#define CU_cuIpcOpenMemHandle_v2 u8 **, Handle, unsigned
#define CU_cuIpcCloseMemHandle u8 *
typedef struct { Handle handle; size_t offset, len; } Offer;
enum { LAZY_PEER_ACCESS = 1, EDGE = 100 };

static void *cuda;

static void join_cuda(void) {
  void *context;
  need_devices();
  MUST(cuda = dlopen("libcuda.so.1", RTLD_NOW));
  CU(cuDevicePrimaryCtxRetain, &context, 0);
  CU(cuCtxSetCurrent, context);
}

static int import(int offers, int answers) {
  join_cuda();
  for (Offer offer; read(offers, &offer, sizeof offer) == sizeof offer;) {
    u8 *base;
    CU(cuIpcOpenMemHandle_v2, &base, offer.handle, LAZY_PEER_ACCESS);
    u8 *first = base + offer.offset, *last = first + offer.len - EDGE;
    MUST(holds_on(0, first, EDGE, 1) && holds_on(0, last, EDGE, 2));
    fill_on(0, first, EDGE, 3), fill_on(0, last, EDGE, 4);
    CU(cuIpcCloseMemHandle, base);
    MUST(write(answers, "y", 1) == 1);
  }
  return 0;
}

/* Returns the pointer's offset in the driver's allocation. */
static size_t export(u8 *first, size_t len, int offers, int answers) {
  u8 *base, *last = first + len - EDGE, answer;
  size_t size;
  fill_on(0, first, EDGE, 1), fill_on(0, last, EDGE, 2);
  CU(cuMemGetAddressRange_v2, &base, &size, first);
  Offer offer = {.offset = first - base, .len = len};
  MUST(offer.offset + len <= size);
  CU(cuIpcGetMemHandle, &offer.handle, base);
  MUST(write(offers, &offer, sizeof offer) == sizeof offer && read(answers, &answer, 1) == 1);
  MUST(holds_on(0, first, EDGE, 3) && holds_on(0, last, EDGE, 4));
  return offer.offset;
}

int main(void) {
  int down[2], up[2], status;
  MUST(!pipe(down) && !pipe(up));
  if (!fork()) return close(down[1]), import(down[0], up[1]);
  close(up[1]);
  join_cuda();
  size_t sizes[] = {200, 100000, 8 << 20};
  for (int i = 0; i < COUNT(sizes); i++) {
    u8 *neighbour = omp_target_alloc(sizes[i], 0), *pooled = omp_target_alloc(sizes[i], 0);
    fill_on(0, neighbour + sizes[i] - EDGE, EDGE, 5);
    /* Small allocations share a block, and a large one starts its own, unless the checker's guard does. */
    int is_inside = sizes[i] <= 1 << 20 || getenv("OUTBOARD_CHECK");
    MUST((export(pooled, sizes[i], down[1], up[0]) != 0) == is_inside);
    MUST(holds_on(0, neighbour + sizes[i] - EDGE, EDGE, 5));
  }
  u8 host[1000];
#pragma omp target data map(from : host)
  export(mapped(host), sizeof host, down[1], up[0]);
  MUST(holds(host, EDGE, 3));
  MUST(!close(down[1]) && wait(&status) > 0 && status == 0);
  return 0;
}
