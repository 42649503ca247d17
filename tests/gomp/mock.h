/* What tests can see and steer of the mock CUDA driver, and the driver calls that they make themselves. */
#include <stddef.h>
#include <stdint.h>

enum { MOCK_UNITS = 4, MOCK_WARPS = 32 /* resident on each unit */, MOCK_KHZ = 1250000, MOCK_MEMORY = 256 << 20 };
/* With this `block_us`, a kernel whose blocks are open to tuning gets fewer on its third launch. */
enum { MOCK_COSTLY = 8 };

extern struct mock {
  /* Calls so far. */
  long allocations, uploads, downloads, waits, rectangles, launches, links, device_waits, timings;
  /* What exists now. `objects` are streams, events, modules and allocations of any kind. */
  long objects, device_bytes, primary_users;
  /* The last launch and link. */
  unsigned blocks, threads[2], shared_bytes;
  long optimisation;
  /* No kernel starts while `hold` is set. Each block takes `block_us` on the mock's clock, and a kernel ends in error `fault`. */
  volatile int hold, block_us, fault;
  /* So many images are refused. */
  int refusals;
  /* Another thread is capturing a graph in this mode, and so many calls have spoilt it. */
  enum { MOCK_GLOBAL = 1, MOCK_THREAD_LOCAL } capture;
  int spoilt;
  /* Each is called once, on the thread that next launches a kernel or has waited for the device. */
  void (*before_launch)(void), (*after_device_wait)(void);
  /* What the kernels do that run an image's constructors and destructors. They get the top of their stack, or null. */
  void (*constructors)(void *), (*destructors)(void *);
} mock;

/* A variable of the module that was loaded last, or null. */
void *mock_variable(const char *name);
/* Whether that module's PTX has this text. */
int mock_linked(const char *text);

/* What the driver allocated an address as. */
enum mock_memory { MOCK_UNKNOWN, MOCK_DEVICE, MOCK_PINNED, MOCK_MANAGED } mock_kind_of(const void *address);

/* Says that a stream is capturing a graph, or with null that none is. Its work still runs. */
void mock_capture_on(void *stream);
/* `mock.device_waits`, for tests that are not written in C. */
long mock_device_waits(void);

/* Resets the devices, after which the program has allocated every address that was in use. */
void mock_reset(void);

int cuInit(unsigned flags);
int cuCtxCreate_v2(void **context, unsigned flags, int device);
int cuCtxGetCurrent(void **context);
int cuCtxSetCurrent(void *context);
int cuCtxSynchronize(void);
int cuDevicePrimaryCtxRetain(void **context, int device);
int cuCtxGetDevice(int *device);
int cuStreamCreate(void **stream, unsigned flags);
int cuStreamSynchronize(void *stream);
int cuLaunchHostFunc(void *stream, void (*call)(void *), void *argument);
int cuMemAlloc_v2(void **address, size_t size);
int cuMemHostAlloc(void **address, size_t size, unsigned flags);
int cuMemsetD32Async(void *address, unsigned value, size_t count, void *stream);
int cuMemcpyDtoHAsync_v2(void *to, const void *from, size_t len, void *stream);
