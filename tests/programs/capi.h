/* Shared by the cases of outboard.h: checked calls, and the device that runs the kernels. */
#ifndef CAPI_H
#define CAPI_H
#include "../../include/outboard.h"
#define CHECK_NO_REGIONS
#include "queued.h"

#define OK(call)                                                               \
  do {                                                                         \
    ob_status status_ = (call);                                                \
    CHECK(!status_, "%s: status %d: %s", #call, status_, ob_last_error());     \
  } while (0)
/* The call fails with this status, and the last error names the function and holds this text. */
#define FAILS(status, text, call)                                              \
  do {                                                                         \
    ob_status status_ = (call);                                                \
    const char *why_ = ob_last_error();                                        \
    CHECK(status_ == OB_##status && strstr(why_, text) && !strncmp(why_, #call, strcspn(#call, "(")), \
          "%s: status %d: %s", #call, status_, why_);                          \
  } while (0)

/* `device` is the first that loads the kernels, and `other` is another device: the last CPU device. */
static ob_device *device, *other;
static ob_program *program;
static ob_stream *stream;
static bool on_gpu;

static inline ob_device_info info_of(ob_device *of) {
  ob_device_info info;
  OK(ob_device_describe(of, &info, sizeof info));
  return info;
}

static inline ob_stream *stream_on(ob_device *on) {
  ob_stream *made;
  OK(ob_stream_create(on, &made));
  return made;
}

static inline void start(void) {
  Image image = read_image(".image");
  size_t count, index = 0;
  watchdog();
  do OK(ob_device_get(index++, &device));
  while (ob_program_load(device, image.bytes, image.len, &program) == OB_BAD_IMAGE);
  CHECK(program, "%s", ob_last_error());
  memset(image.bytes, 0xff, image.len);
  free(image.bytes);
  OK(ob_device_count(&count));
  OK(ob_device_get(count - 1, &other));
  MUST(other != device);
  on_gpu = strcmp(info_of(device).driver, "cpu");
  stream = stream_on(device);
}

static inline ob_program *load(const char *suffix) {
  Image image = read_image(suffix);
  ob_program *loaded;
  OK(ob_program_load(device, image.bytes, image.len, &loaded));
  free(image.bytes);
  return loaded;
}

static inline ob_kernel *kernel_of(ob_program *of, const char *name) {
  ob_kernel *kernel;
  OK(ob_program_kernel(of, name, &kernel));
  return kernel;
}

static inline void *variable_of(ob_program *of, const char *name) {
  void *address;
  size_t size;
  OK(ob_program_variable(of, name, &address, &size));
  return address;
}

static inline void *allocate(ob_device *on, ob_memory_kind kind, size_t size) {
  void *memory;
  OK(ob_allocate(on, kind, size, 0, &memory));
  return memory;
}

static inline ob_event *event_on(ob_stream *on, uint32_t flags) {
  ob_event *event;
  OK(ob_event_record(on, flags, &event));
  return event;
}

static inline ob_heap_stats stats_of(ob_memory_kind kind) {
  ob_heap_stats stats;
  OK(ob_heap_describe(device, kind, &stats, sizeof stats));
  return stats;
}

static const ob_shape one_thread = {{1, 1, 1}, {1, 1, 1}, 0}, many_threads = {{7, 1, 1}, {96, 1, 1}, 0};

static inline void scale(ob_stream *on, void *to, const void *from, size_t count, size_t factor) {
  ob_argument arguments[] = {OB_ARGUMENT(to), OB_ARGUMENT(from), OB_ARGUMENT(count), OB_ARGUMENT(factor)};
  OK(ob_launch(on, kernel_of(program, "scale"), on_gpu ? &many_threads : &one_thread, arguments, 4));
}

static inline void download(ob_stream *on, void *to, const void *from, size_t len) {
  OK(ob_copy(on, OB_TO_HOST, to, from, len));
  OK(ob_stream_wait(on));
}

static inline bool holds_there(ob_stream *on, const void *memory, size_t len, unsigned seed) {
  void *copy = malloc(len);
  download(on, copy, memory, len);
  bool same = holds(copy, len, seed);
  free(copy);
  return same;
}

static inline void fill_there(ob_stream *on, void *memory, size_t len, unsigned seed) {
  void *source = malloc(len);
  fill(source, len, seed);
  OK(ob_copy(on, OB_TO_DEVICE, memory, source, len));
  OK(ob_stream_wait(on));
  free(source);
}

/* NVIDIA's driver may wait for the device when it first loads a kernel, so that is done before. */
static inline void close_gate(ob_stream *on, Gate *gate) {
  scale(on, NULL, NULL, 0, 0);
  gate->reached = gate->open = false;
  OK(ob_stream_call(on, stand_at, gate));
}
#endif
