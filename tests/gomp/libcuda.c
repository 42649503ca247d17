/* A mock of libcuda.so.1 with two devices.

   A kernel of GCC's is the host's version of its region, run once on the mock's memory, and one of
   clang's does nothing. A stream is a thread
   that does nothing until someone asks for its work, so a missing wait or order gives wrong data.
   Time passes only in kernels, so that what is measured does not depend on the machine's load. */
#define _GNU_SOURCE
#include "mock.h"
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum { INVALID = 1, NO_MEMORY = 2, NO_DEVICE = 100, BAD_IMAGE = 200, NO_CONTEXT = 201, BAD_PTX = 218, NOT_FOUND = 500, NOT_READY = 600 };
enum { STUB = 34, NOT_PERMITTED = 800, CAPTURING = 900 };
enum { DEVICES = 2, STREAMS = 128, RANGES = 1024, NON_BLOCKING = 1 };

struct mock mock;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static int sticky;
static __thread int in_callback;

static void unlock(int *unused) { pthread_mutex_unlock(&lock); }
#define LOCKED int guard __attribute__((cleanup(unlock))) = pthread_mutex_lock(&lock)
/* Starts a call that needs a context in which no kernel has faulted. */
#define IN_CONTEXT LOCKED; if (in_callback) return NOT_PERMITTED; if (!current) return NO_CONTEXT; if (sticky) return sticky

/* Calls one of the test's hooks without the lock, so that it can use the driver. */
static void call_once(void (**hook)(void)) {
  void (*call)(void) = *hook;
  if (call) *hook = NULL, pthread_mutex_unlock(&lock), call(), pthread_mutex_lock(&lock);
}

/* The clock. While blocks cost time, it is the main thread's too. */

static _Atomic long now_us;

int clock_gettime(clockid_t clock, struct timespec *time) {
  if (clock != CLOCK_MONOTONIC || !mock.block_us || gettid() != getpid()) return syscall(SYS_clock_gettime, clock, time);
  long now = now_us;
  return *time = (struct timespec){now / 1000000, now % 1000000 * 1000}, 0;
}

/* Devices and contexts */

static struct context { int device; } primary[DEVICES] = {{0}, {1}};
static __thread struct context *current;

int cuInit(unsigned flags) { return usleep(getenv("MOCK_SLOW_START") ? 100000 : 0), getenv("MOCK_NO_DEVICE") ? NO_DEVICE : 0; }
int cuDriverGetVersion(int *version) {
#ifdef MOCK_STUB
  return STUB;
#endif
  return *version = atoi(getenv("MOCK_VERSION") ?: "12040"), 0;
}
int cuGetErrorString(int code, const char **text) {
  *text = code == 700 ? "an illegal memory access was encountered" : code == NO_DEVICE ? "no CUDA-capable device is detected" : "mock error";
  return 0;
}
int cuDeviceGetCount(int *count) { return *count = getenv("ONE_DEVICE") ? 1 : DEVICES, 0; }
int cuDeviceGet(int *device, int ordinal) { return *device = ordinal, 0; }
int cuDeviceGetName(char *name, int len, int device) { return snprintf(name, len, "Mock GPU"), 0; }
int cuDeviceGetUuid_v2(char *uuid, int device) { return memset(uuid, device, 16), 0; }
int cuDeviceTotalMem_v2(size_t *bytes, int device) { return *bytes = MOCK_MEMORY, 0; }
int cuDeviceGetAttribute(int *value, int attribute, int device) {
  static const int values[200] = {[1] = 1024, [2] = 1024, [3] = 1024, [4] = 64, [5] = INT32_MAX, [6] = 65535, [7] = 65535, [10] = 32,
                                  [11] = INT32_MAX, [13] = MOCK_KHZ, [16] = MOCK_UNITS, [39] = 2048, [75] = 9, [83] = 1, [89] = 1,
                                  [97] = 200 << 10};
  *value = attribute == 88 ? !!getenv("MOCK_PAGEABLE") : values[attribute];
  return 0;
}
static void *load_a_library(void *name) { return dlopen(name, RTLD_NOW); }
int cuDevicePrimaryCtxRetain(void **context, int device) {
  /* NVIDIA's driver loads libraries here, on whichever thread has got its lock first. */
  pthread_t other;
  if (getenv("DRIVER_LOADS") && !pthread_create(&other, NULL, load_a_library, getenv("DRIVER_LOADS"))) pthread_join(other, NULL);
  LOCKED;
  return mock.primary_users++, *context = &primary[device], 0;
}
int cuDevicePrimaryCtxRelease_v2(int device) { LOCKED; return mock.primary_users--, 0; }
int cuCtxCreate_v2(void **context, unsigned flags, int device) {
  *context = current = malloc(sizeof *current);
  return current->device = device, 0;
}

/* Graph capture. As on an H100 with driver 580, allocating, freeing and waiting for a stream spoil
   only a global capture, and only from a thread that is not relaxed. Waiting for a context spoils any. */
static __thread int capture_mode;
int cuThreadExchangeStreamCaptureMode(int *mode) {
  int old = capture_mode;
  return capture_mode = *mode, *mode = old, 0;
}
#define SPOILS(condition) if (mock.capture && (condition)) return mock.spoilt++, CAPTURING
#define SPOILS_GLOBAL SPOILS(mock.capture == MOCK_GLOBAL && capture_mode != 2)

int cuCtxGetCurrent(void **context) { return *context = current, 0; }
int cuCtxSetCurrent(void *context) { return current = context, 0; }
int cuCtxGetDevice(int *device) { return in_callback ? NOT_PERMITTED : current ? *device = current->device, 0 : NO_CONTEXT; }

/* Streams and events. Stream 0 is the default one, for both devices. */

struct event { long points[STREAMS]; double time; };
struct work {
  struct work *next;
  long after[STREAMS];
  /* A kernel, a call, a fill, or a copy of rows. */
  void (*kernel)(void *), (*call)(void *);
  int fills; /* bytes of `value` */
  unsigned value;
  char *to, *from, *owned;
  size_t width, height, depth, to_pitch, to_slice, from_pitch, from_slice;
  struct event *event;
};
static struct stream { int flags, started, destroyed; long given, wanted, done; struct work *first, *last; } streams[STREAMS];
static int stream_count = 1;

static int number(void *stream) {
  int found = stream ? (struct stream *)stream - streams : 0;
  if (streams[found].destroyed) fprintf(stderr, "FAIL: a destroyed stream was used\n"), abort();
  return found;
}

static int want(int stream, long point) {
  if (streams[stream].wanted < point) streams[stream].wanted = point, pthread_cond_broadcast(&changed);
  return streams[stream].done >= point;
}

static int await(int stream, long point) {
  while (!want(stream, point)) pthread_cond_wait(&changed, &lock);
  return sticky;
}

static int await_all(void) {
  mock.device_waits++;
  for (int stream = 0; stream < stream_count; stream++) await(stream, streams[stream].given);
  call_once(&mock.after_device_wait);
  return sticky;
}

static void perform(struct work *work) {
  if (work->kernel) {
    while (mock.hold) usleep(100);
    now_us += mock.block_us * work->value;
    if (mock.fault) sticky = mock.fault;
    else work->kernel(work->from);
  }
  if (work->call) in_callback = 1, work->call(work->from), in_callback = 0;
  for (size_t i = 0; work->fills && i < work->width; i++) memcpy(work->to + i * work->fills, &work->value, work->fills);
  for (size_t z = 0; z < work->depth; z++)
    for (size_t y = 0; y < work->height; y++)
      memcpy(work->to + z * work->to_slice + y * work->to_pitch, work->from + z * work->from_slice + y * work->from_pitch, work->width);
}

static void *serve(void *argument) {
  struct stream *stream = argument;
  LOCKED;
  for (;;) {
    while (stream->done >= stream->wanted) pthread_cond_wait(&changed, &lock);
    struct work *work = stream->first;
    for (int other = 0; other < stream_count; other++) await(other, work->after[other]);
    pthread_mutex_unlock(&lock);
    if (!sticky) perform(work);
    pthread_mutex_lock(&lock);
    if (work->event) work->event->time = now_us / 1e3;
    stream->first = work->next, stream->done++;
    free(work->owned), free(work);
    pthread_cond_broadcast(&changed);
  }
  return NULL;
}

static long give(void *handle, struct work described) {
  int own = number(handle);
  struct stream *stream = &streams[own];
  struct work *work = memcpy(malloc(sizeof described), &described, sizeof described);
  for (int other = 0; other < stream_count; other++)
    if (!own != !other && !streams[own + other].flags) work->after[other] = streams[other].given;
  *(stream->first ? &stream->last->next : &stream->first) = work, stream->last = work;
  pthread_t thread;
  if (!stream->started++) pthread_create(&thread, NULL, serve, stream);
  return ++stream->given;
}

int cuStreamCreate(void **stream, unsigned flags) {
  IN_CONTEXT;
  if (stream_count == STREAMS) return NO_MEMORY;
  streams[stream_count].flags = flags & NON_BLOCKING;
  return mock.objects++, *stream = &streams[stream_count++], 0;
}
int cuStreamDestroy_v2(void *stream) { IN_CONTEXT; return mock.objects--, streams[number(stream)].destroyed = 1, 0; }
int cuStreamSynchronize(void *stream) { IN_CONTEXT; return mock.waits++, await(number(stream), streams[number(stream)].given); }
int cuStreamGetId(void *stream, uint64_t *id) { IN_CONTEXT; return *id = number(stream), 0; }
static void *capturing;
void mock_capture_on(void *stream) { capturing = stream, mock.capture = stream ? MOCK_GLOBAL : 0; }
long mock_device_waits(void) { return mock.device_waits; }
int cuStreamIsCapturing(void *stream, int *status) { IN_CONTEXT; return *status = number(stream) && stream == capturing, 0; }
int cuStreamQuery(void *stream) { IN_CONTEXT; return want(number(stream), streams[number(stream)].given) ? 0 : NOT_READY; }
int cuStreamWaitEvent(void *stream, struct event *event, unsigned flags) {
  IN_CONTEXT;
  struct work work = {0};
  memcpy(work.after, event->points, sizeof work.after);
  return give(stream, work), 0;
}
int cuLaunchHostFunc(void *stream, void (*call)(void *), void *argument) {
  IN_CONTEXT;
  return give(stream, (struct work){.call = call, .from = argument}), 0;
}
int cuEventCreate(struct event **event, unsigned flags) { IN_CONTEXT; return mock.objects++, *event = calloc(1, sizeof **event), 0; }
/* Its memory is kept, since queued work may name it. */
int cuEventDestroy_v2(struct event *event) { IN_CONTEXT; return mock.objects--, 0; }
int cuEventRecord(struct event *event, void *stream) {
  IN_CONTEXT;
  memset(event->points, 0, sizeof event->points);
  return event->points[number(stream)] = give(stream, (struct work){.event = event}), 0;
}
int cuCtxRecordEvent(struct context *context, struct event *event) {
  IN_CONTEXT;
  SPOILS(1);
  for (int stream = 0; stream < stream_count; stream++) event->points[stream] = streams[stream].given;
  return 0;
}
int cuCtxSynchronize(void) { IN_CONTEXT; SPOILS(1); return await_all(); }
int cuEventQuery(struct event *event) {
  IN_CONTEXT;
  int passed = 1;
  for (int stream = 0; stream < stream_count; stream++) passed &= want(stream, event->points[stream]);
  return passed ? 0 : NOT_READY;
}
int cuEventSynchronize(struct event *event) {
  IN_CONTEXT;
  for (int stream = 0; stream < stream_count; stream++) await(stream, event->points[stream]);
  return sticky;
}
int cuEventElapsedTime(float *ms, struct event *start, struct event *end) { IN_CONTEXT; return mock.timings++, *ms = end->time - start->time, 0; }

/* Memory */

static struct range { char *start; size_t len; int pinned; long id; int managed; } ranges[RANGES];

static struct range *holding(const void *address, size_t len, int pinned) {
  const char *at = address;
  for (struct range *range = ranges; range < ranges + RANGES; range++)
    if (range->start && range->pinned == pinned && at >= range->start && at + len <= range->start + range->len) return range;
  return NULL;
}

static int allocate(void **address, size_t size, int pinned) {
  static long last_id;
  struct range *range = ranges;
  if (size > MOCK_MEMORY - (pinned ? 0 : mock.device_bytes)) return NO_MEMORY;
  while (range->start) range++;
  if (!size || posix_memalign(address, 256, size)) return INVALID;
  /* Fresh memory is not zero. Only its start is spoilt, so that large blocks cost nothing. */
  *range = (struct range){memset(*address, 0xa5, size < 1 << 16 ? size : 1 << 16), size, pinned, ++last_id};
  /* The least size is what the runtime waits for the device with. */
  mock.allocations += size > 256, mock.objects++, mock.device_bytes += pinned ? 0 : size;
  return 0;
}

/* It waits for the device, as the real one does. */
static int release(void *address, int pinned) {
  await_all();
  struct range *range = holding(address, 1, pinned);
  if (!range || range->start != address) return INVALID;
  mock.objects--, mock.device_bytes -= pinned ? 0 : range->len;
  return free(address), range->start = NULL, 0;
}

int cuMemAlloc_v2(void **address, size_t size) { IN_CONTEXT; SPOILS_GLOBAL; return allocate(address, size, 0); }
int cuMemHostAlloc(void **address, size_t size, unsigned flags) { IN_CONTEXT; SPOILS_GLOBAL; return allocate(address, size, 1); }
int cuMemAllocManaged(void **address, size_t size, unsigned flags) {
  IN_CONTEXT;
  SPOILS_GLOBAL;
  return allocate(address, size, 0) ?: (holding(*address, 1, 0)->managed = 1, 0);
}
enum mock_memory mock_kind_of(const void *address) {
  LOCKED;
  struct range *range = holding(address, 1, 0);
  return range ? range->managed ? MOCK_MANAGED : MOCK_DEVICE : holding(address, 1, 1) ? MOCK_PINNED : MOCK_UNKNOWN;
}
int cuMemFree_v2(void *address) { IN_CONTEXT; SPOILS_GLOBAL; return release(address, 0); }
int cuMemFreeHost(void *address) { IN_CONTEXT; SPOILS_GLOBAL; return release(address, 1); }
/* The program's next allocations get the addresses of all that there was. */
void mock_reset(void) {
  LOCKED;
  for (struct range *range = ranges; range < ranges + RANGES; range++) range->id += 1L << 32;
}
int cuMemGetInfo_v2(size_t *unused, size_t *total) { IN_CONTEXT; return *unused = MOCK_MEMORY - mock.device_bytes, *total = MOCK_MEMORY, 0; }
int cuPointerGetAttributes(unsigned count, const int *attributes, void **values, char *address) {
  enum { DEVICE_POINTER = 3, HOST_POINTER = 4, ID = 7, START = 11, SIZE = 12 };
  IN_CONTEXT;
  struct range *range = holding(address, 1, attributes[0] != ID);
  if (!range && (range = holding(address, 1, 0)) && !range->managed) range = NULL;
  for (unsigned i = 0; range && i < count; i++) {
    if (attributes[i] == DEVICE_POINTER || attributes[i] == HOST_POINTER) *(char **)values[i] = address;
    if (attributes[i] == ID) *(long *)values[i] = range->id;
    if (attributes[i] == START) *(char **)values[i] = range->start;
    if (attributes[i] == SIZE) *(size_t *)values[i] = range->len;
  }
  return 0;
}

/* Pageable memory is read at once, and written before the call returns. */
static int copy(struct work work, int to_host, int from_host, void *stream) {
  size_t to_len = (work.depth - 1) * work.to_slice + (work.height - 1) * work.to_pitch + work.width;
  size_t from_len = (work.depth - 1) * work.from_slice + (work.height - 1) * work.from_pitch + work.width;
  if ((!to_host && !holding(work.to, to_len, 0)) || (!from_host && !holding(work.from, from_len, 0))) return INVALID;
  if (from_host && !holding(work.from, from_len, 1)) work.from = work.owned = memcpy(malloc(from_len), work.from, from_len);
  mock.uploads += from_host, mock.downloads += to_host;
  long point = give(stream, work);
  return to_host && !holding(work.to, to_len, 1) ? await(number(stream), point) : 0;
}
#define ROW (struct work){.to = to, .from = (char *)from, .width = len, .height = 1, .depth = 1}
int cuMemcpyHtoDAsync_v2(void *to, const void *from, size_t len, void *stream) { IN_CONTEXT; return copy(ROW, 0, 1, stream); }
int cuMemcpyDtoHAsync_v2(void *to, const void *from, size_t len, void *stream) { IN_CONTEXT; return copy(ROW, 1, 0, stream); }
int cuMemcpyAsync(void *to, const void *from, size_t len, void *stream) { IN_CONTEXT; return copy(ROW, 0, 0, stream); }

struct side { size_t x, y, z, level; int type; char *host, *device, *array, *reserved; size_t pitch, height; };
struct box { struct side from, to; size_t width, height, depth; };
int cuMemcpy3DAsync_v2(const struct box *box, void *stream) {
  enum { HOST = 1 };
  IN_CONTEXT;
  struct side to = box->to, from = box->from;
  mock.rectangles++;
  struct work work = {.to = to.type == HOST ? to.host : to.device, .from = from.type == HOST ? from.host : from.device,
                      .width = box->width, .height = box->height, .depth = box->depth, .to_pitch = to.pitch,
                      .to_slice = to.pitch * to.height, .from_pitch = from.pitch, .from_slice = from.pitch * from.height};
  return copy(work, to.type == HOST, from.type == HOST, stream);
}
int cuMemsetD32Async(void *address, unsigned value, size_t count, void *stream) {
  IN_CONTEXT;
  return give(stream, (struct work){.fills = 4, .to = address, .value = value, .width = count}), 0;
}
int cuMemsetD8Async(void *address, unsigned char value, size_t count, void *stream) {
  IN_CONTEXT;
  return give(stream, (struct work){.fills = 1, .to = address, .value = value, .width = count}), 0;
}

/* Images. A linked one is a mark and all the PTX, and its variables are read from that text. */

static const char MARK[] = "mock image\n";
struct link { char *text, *log; };
struct variable { struct variable *next; char *name; void *memory; size_t len; };
static struct module { char *text; struct variable *variables; } *last_module;

int cuLinkCreate_v2(unsigned count, const int *options, void **values, struct link **link) {
  enum { ERROR_LOG = 5, OPTIMISATION = 7 };
  IN_CONTEXT;
  *link = calloc(1, sizeof **link);
  (*link)->text = strdup(MARK), mock.optimisation = -1;
  for (unsigned i = 0; i < count; i++) {
    if (options[i] == ERROR_LOG) (*link)->log = values[i];
    if (options[i] == OPTIMISATION) mock.optimisation = (long)values[i];
  }
  return 0;
}
int cuLinkAddData_v2(struct link *link, int kind, const char *ptx, size_t len) {
  if (kind != 1 || ptx[len - 1]) return INVALID;
  if (strstr(ptx, "no_such_instruction")) return strcpy(link->log, "ptxas line 3; error: no_such_instruction"), BAD_PTX;
  link->text = strcat(realloc(link->text, strlen(link->text) + len), ptx);
  return 0;
}
int cuLinkComplete(struct link *link, char **image, size_t *len) { return mock.links++, *len = strlen(*image = link->text), 0; }
int cuLinkDestroy(struct link *link) { return free(link->text), free(link), 0; }

int cuModuleLoadDataEx(struct module **module, const char *image) {
  IN_CONTEXT;
  int is_ptx = strstr(image, "__omp_offloading") != NULL;
  if ((!is_ptx && strncmp(image, MARK, strlen(MARK))) || (mock.refusals && mock.refusals--)) return BAD_IMAGE;
  *module = last_module = calloc(1, sizeof **module);
  return mock.objects++, (*module)->text = strdup(image), 0;
}
int cuModuleUnload(struct module *module) {
  IN_CONTEXT;
  for (struct variable *variable = module->variables; variable; variable = variable->next) release(variable->memory, 0);
  return mock.objects--, 0;
}

/* Reads a line such as `.visible .global .align 4 .u32 name[2] = {1,2};`. */
static struct variable *define(struct module *module, const char *name) {
  for (char *line = module->text; (line = strstr(line + 1, ".global .align"));) {
    char found[200], *rest;
    int bits, count = 1, used;
    if (sscanf(line, ".global .align %*d .%*c%d %199[^[; ]%n", &bits, found, &used) != 2) continue;
    if (strcmp(found, name) || !strncmp(line - 8, ".extern ", 8)) continue;
    sscanf(rest = line + used, "[%d]", &count);
    /* mkoffload's tables give no length, and name functions. Those are read as 0. */
    for (char *at = rest; !strncmp(rest, "[]", 2) && *at != ';'; at++) count += *at == ',';
    struct variable *variable = malloc(sizeof *variable);
    *variable = (struct variable){module->variables, strdup(name), NULL, count * bits / 8};
    allocate(&variable->memory, variable->len, 0);
    memset(variable->memory, 0, variable->len);
    for (int i = 0; *(rest = strpbrk(rest, "{,;")) != ';'; i++) {
      uint64_t value = strtoull(rest + 1, &rest, 0);
      memcpy((char *)variable->memory + i * bits / 8, &value, bits / 8);
    }
    return module->variables = variable;
  }
  return NULL;
}
static struct variable *look_up(struct module *module, const char *name) {
  struct variable *variable = module->variables;
  while (variable && strcmp(variable->name, name)) variable = variable->next;
  return variable;
}
int cuModuleGetGlobal_v2(void **address, size_t *len, struct module *module, const char *name) {
  IN_CONTEXT;
  struct variable *variable = look_up(module, name) ?: define(module, name);
  return variable ? *address = variable->memory, *len = variable->len, 0 : NOT_FOUND;
}
void *mock_variable(const char *name) {
  struct variable *variable = look_up(last_module, name);
  return variable ? variable->memory : NULL;
}

int mock_linked(const char *text) { return strstr(last_module->text, text) != NULL; }

/* Kernels. The mock is linked ahead of libgomp, and so learns each one's function on the host. */

static struct kernel { const char *name; void (*function)(void *); int words; } kernels[256];
static int kernel_count;

void GOMP_offload_register_ver(unsigned version, void ***host_table, int type, void **data) {
  struct { void *before[4]; struct { const char *name; short dimensions[3]; } *kernels; unsigned count; } *image =
      (void *)(data + (version >> 16 > 1));
  for (unsigned i = 0; i < image->count; i++) kernels[kernel_count++] = (struct kernel){image->kernels[i].name, host_table[0][i]};
  ((__typeof__(&GOMP_offload_register_ver))dlsym(RTLD_NEXT, __func__))(version, host_table, type, data);
}

static void construct(void *stack) { if (mock.constructors) mock.constructors(stack); }
static void destruct(void *stack) { if (mock.destructors) mock.destructors(stack); }
static struct kernel of_libgcc[] = {{"__do_global_ctors__entry", construct}, {"__do_global_ctors__entry__mgomp", construct},
                                    {"__do_global_dtors__entry", destruct}, {"__do_global_dtors__entry__mgomp", destruct}};

/* How many parameters its entry has beyond the three of GCC's own. */
static int words_of(const char *text, const char *name) {
  char heading[300];
  int count = 0;
  snprintf(heading, sizeof heading, ".entry %s (", name);
  for (const char *at = strstr(text, heading); at && *at != ')'; at++) count += !strncmp(at, "%word", 5);
  return count;
}

static void do_nothing(void *unused) {}
int cuModuleGetFunction(struct kernel **kernel, struct module *module, const char *name) {
  for (*kernel = kernels; *kernel < kernels + kernel_count; ++*kernel)
    if (!strcmp((*kernel)->name, name) && strstr(module->text, name)) return (*kernel)->words = words_of(module->text, name), 0;
  for (*kernel = of_libgcc; *kernel < of_libgcc + 4; ++*kernel) {
    const char *at = strstr(module->text, name);
    if (!strcmp((*kernel)->name, name) && at && at[strlen(name)] != '_') return 0;
  }
  static struct kernel of_clang = {"", do_nothing};
  return *kernel = &of_clang, strstr(name, "__omp_offloading") ? 0 : NOT_FOUND;
}
int cuFuncGetAttribute(int *value, int attribute, struct kernel *kernel) { return *value = attribute ? 0 : MOCK_WARPS * 32, 0; }
int cuOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks, struct kernel *kernel, int threads, size_t shared) {
  return *blocks = MOCK_WARPS * 32 / threads, 0;
}
int cuLaunchKernel(struct kernel *kernel, unsigned blocks, unsigned gy, unsigned gz, unsigned x, unsigned y, unsigned z,
                   unsigned shared_bytes, void *stream, char ***parameters) {
  IN_CONTEXT;
  if (kernel->function == construct || kernel->function == destruct) {
    char *top = strstr(kernel->name, "mgomp") ? *parameters[0] : NULL;
    if (blocks * gy * gz * x * y * z != 1 || (top && !holding(top - (128 << 10), 128 << 10, 0))) return INVALID;
    return give(stream, (struct work){.kernel = kernel->function, .from = top}), 0;
  }
  if (!blocks || gy * gz * z != 1 || x % 32 || x * y > MOCK_WARPS * 32) return INVALID;
  /* An OpenMP kernel is also given a stack for each warp. */
  int has_stacks = mock_linked("gomp_nvptx_main");
  if (has_stacks && !holding(*parameters[1], (size_t)*parameters[2] * blocks * y, 0)) return INVALID;
  mock.launches++, mock.blocks = blocks, mock.threads[0] = x, mock.threads[1] = y, mock.shared_bytes = shared_bytes;
  call_once(&mock.before_launch);
  struct work work = {.kernel = kernel->function, .from = *parameters[0], .value = blocks};
  /* Without a list of arguments, a leaf kernel makes one of its further parameters. */
  if (kernel->words && !work.from) {
    work.from = work.owned = malloc(kernel->words * sizeof(char *));
    for (int i = 0; i < kernel->words; i++) ((char **)work.from)[i] = *parameters[3 + i];
  }
  return give(stream, work), 0;
}
