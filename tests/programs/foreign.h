/* CUDA work of the program's own, beside an offload runtime. The driver is opened with dlopen, so no
   toolkit is needed. OpenMP programs include check.h first. */
#ifndef FOREIGN_H
#define FOREIGN_H
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#ifndef CHECK
#define CHECK(cond, ...) \
  do { if (!(cond)) { printf("FAIL: line %d: ", __LINE__); printf(__VA_ARGS__); puts(""); _exit(1); } } while (0)
#endif
/* As CHECK, but the case goes on, and ends with `return failed`. */
static int failed;
#define EXPECT(cond, ...) do { if (!(cond)) { failed = 1; printf("FAIL: "); printf(__VA_ARGS__); puts(""); } } while (0)
#define CU(call) do { int code_ = (call); CHECK(!code_, "%s gave error %d", #call, code_); } while (0)

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)
#define GIB ((size_t)1 << 30)

/* Device addresses and handles are both passed as `void *`. */
#define DRIVER(X) \
  X(cuInit, "", unsigned) X(cuCtxGetCurrent, "", void **) X(cuCtxSetCurrent, "", void *) \
  X(cuDevicePrimaryCtxRetain, "", void **, int) X(cuDevicePrimaryCtxReset, "_v2", int) X(cuCtxSynchronize, "", void) \
  X(cuModuleLoadData, "", void **, const void *) X(cuModuleGetFunction, "", void **, void *, const char *) \
  X(cuLaunchKernel, "", void *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, void *, void **, void **) \
  X(cuStreamCreate, "", void **, unsigned) X(cuStreamQuery, "", void *) X(cuStreamSynchronize, "", void *) \
  X(cuMemAlloc, "_v2", void **, size_t) X(cuMemFree, "_v2", void *) X(cuMemGetInfo, "_v2", size_t *, size_t *) \
  X(cuMemcpyHtoD, "_v2", void *, const void *, size_t) X(cuMemcpyDtoH, "_v2", void *, const void *, size_t) \
  X(cuMemsetD32Async, "", void *, unsigned, size_t, void *) \
  X(cuStreamBeginCapture, "_v2", void *, int) X(cuStreamEndCapture, "", void *, void **)
#define DECLARE(name, suffix, ...) static int (*name)(__VA_ARGS__);
#define RESOLVE(name, suffix, ...) CHECK(*(void **)&name = dlsym(driver, #name suffix), "the driver lacks " #name);
DRIVER(DECLARE)

/* Waits for `ns` nanoseconds, then copies `n` words. */
static const char late_copy_ptx[] =
    ".version 6.0\n.target sm_50\n.address_size 64\n"
    ".visible .entry late_copy(.param .u64 to, .param .u64 from, .param .u64 n, .param .u64 ns) {\n"
    " .reg .u64 t, f, count, end, now, i, at; .reg .u32 b, x, w; .reg .pred p;\n"
    " ld.param.u64 t, [to]; ld.param.u64 f, [from]; ld.param.u64 count, [n]; ld.param.u64 end, [ns];\n"
    " mov.u64 now, %globaltimer; add.u64 end, end, now;\n"
    "WAIT: mov.u64 now, %globaltimer; setp.lt.u64 p, now, end; @p bra WAIT;\n"
    " mov.u32 b, %ctaid.x; mov.u32 x, %tid.x; mad.lo.u32 x, b, 256, x; cvt.u64.u32 i, x;\n"
    "COPY: setp.ge.u64 p, i, count; @p bra DONE;\n"
    " mad.lo.u64 at, i, 4, f; ld.volatile.global.u32 w, [at]; mad.lo.u64 at, i, 4, t; st.global.u32 [at], w;\n"
    " add.u64 i, i, 16384; bra COPY;\n"
    "DONE: ret;\n}\n";

#define DEFAULT_STREAM NULL
#define LARGEST (16 * MIB)
enum { OLD = 1 << 24, NEW = 2 << 24, SLOW_MS = 250 };
static void *nonblocking_stream, *late_copy_kernel;
static void *result; /* LARGEST bytes of the program's own device memory */

/* As CUDA's runtime library does, takes the thread's context, or else the primary one. */
static inline void foreign_context(void) {
  setvbuf(stdout, NULL, _IONBF, 0);
  void *driver = dlopen("libcuda.so.1", RTLD_NOW), *context;
  CHECK(driver, "no CUDA driver");
  DRIVER(RESOLVE)
  CU(cuInit(0));
  CU(cuCtxGetCurrent(&context));
  if (context) return;
  CU(cuDevicePrimaryCtxRetain(&context, 0));
  CU(cuCtxSetCurrent(context));
}
static inline void late_copy(void *stream, void *to, const void *from, size_t bytes, int ms) {
  uint64_t n = bytes / 4, ns = ms * 1000000ull;
  CU(cuLaunchKernel(late_copy_kernel, 64, 1, 1, 256, 1, 1, 0, stream, (void *[]){&to, &from, &n, &ns}, NULL));
}
static inline void foreign_start(void) {
  void *module;
  foreign_context();
  CU(cuModuleLoadData(&module, late_copy_ptx));
  CU(cuModuleGetFunction(&late_copy_kernel, module, "late_copy"));
  CU(cuStreamCreate(&nonblocking_stream, 1));
  CU(cuMemAlloc(&result, LARGEST));
  late_copy(nonblocking_stream, result, result, 4, 0);
  CU(cuCtxSynchronize());
}
static inline size_t free_bytes(void) {
  size_t left, total;
  CU(cuMemGetInfo(&left, &total));
  return left;
}

/* Host memory in which word i is seed + i, and how many words differ from that. */
static inline unsigned *words(size_t bytes, unsigned seed) {
  unsigned *p = malloc(bytes);
  CHECK(p, "no host memory");
  for (size_t i = 0; i < bytes / 4; i++) p[i] = seed + i;
  return p;
}
static inline size_t wrong(const unsigned *p, size_t bytes, unsigned seed) {
  size_t n = 0;
  for (size_t i = 0; i < bytes / 4; i++) n += p[i] != (unsigned)(seed + i);
  return n;
}
static inline size_t wrong_on_device(const void *p, size_t bytes, unsigned seed) {
  unsigned *copy = malloc(bytes);
  CU(cuMemcpyDtoH(copy, p, bytes));
  size_t n = wrong(copy, bytes, seed);
  free(copy);
  return n;
}

/* Starts work that, `ms` from now, copies `input` to `result` and then overwrites `input`. With no delay
   it is waited for: that round is a control, and gets every first use out of the way. */
static inline void start_work(void *stream, void *input, size_t bytes, int ms) {
  CU(cuMemsetD32Async(result, 0, bytes / 4, DEFAULT_STREAM));
  CU(cuCtxSynchronize());
  late_copy(stream, result, input, bytes, ms);
  CU(cuMemsetD32Async(input, 0xdead, bytes / 4, stream));
  if (!ms) CU(cuCtxSynchronize());
}
/* The work must have read the OLD words, and have left the NEW ones at `fresh` alone. */
static inline void expect_both_intact(const void *fresh, size_t bytes, int ms) {
  CU(cuCtxSynchronize());
  size_t theirs = wrong_on_device(result, bytes, OLD), ours = wrong_on_device(fresh, bytes, NEW);
  EXPECT(!theirs && !ours, "%zu KiB, work of %d ms: of %zu words, %zu are wrong in its result and %zu in the new data",
         bytes / KIB, ms, bytes / 4, theirs, ours);
}
#define EACH_STREAM(stream) \
  for (void *streams_[] = {DEFAULT_STREAM, nonblocking_stream, NULL}, **at_ = streams_, *stream = *at_; at_ < streams_ + 2; stream = *++at_)
#define EACH_ROUND(bytes, ms) \
  for (size_t bytes = 64 * KIB; bytes <= LARGEST; bytes *= 256) \
    for (int ms = 0; ms <= SLOW_MS; ms += SLOW_MS)

#ifdef _OPENACC
#include <openacc.h>
static inline void need_gpu(void) {
  int remote = 0;
#pragma acc parallel num_gangs(1) copyout(remote)
  remote = acc_on_device(acc_device_nvidia);
  CHECK(remote, "the region ran on the host");
}
#endif
#endif
