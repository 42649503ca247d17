/* Shared by the liboffload cases: checked calls, the devices, the kernels, and gates that stop a queue.
   They run with OUTBOARD_DRIVERS=cuda,cpu, so that CPU devices are listed beside a GPU too. */
#ifndef OL_H
#define OL_H
#include "ol_results.h"
#include <sched.h>

/* The cases are written in 22's signatures, which these turn into 23's. A kernel's whole structure
   becomes one argument, which suits only the CPU device. */
#ifdef OL_INIT_ARGS_INIT
#define START() (olInit)(NULL)
#define CREATE_EVENT(queue, event) (olCreateEvent)(queue, OL_EVENT_FLAGS_NONE, event)
#define LISTED(arguments, size) NULL, (size) != 0, (size_t)(arguments) ? (void *[]){(void *)(arguments)} : NULL, \
  (size) || (size_t)(arguments) ? (size_t[]){size} : NULL
#define LAUNCH(queue, on, kernel, arguments, size, shape) (olLaunchKernel)(queue, on, kernel, shape, LISTED(arguments, size))
#ifndef OL_OWN_SIGNATURES
#define olInit() START()
#define olCreateEvent(...) CREATE_EVENT(__VA_ARGS__)
#define olLaunchKernel(...) LAUNCH(__VA_ARGS__)
#define olMemUnregister(on, memory) olMemUnregister(on, memory, OL_MEMORY_REGISTER_FLAG_UNLOCK_MEMORY)
#define olInitWithCodeLoc(...) olInitWithCodeLoc(NULL, __VA_ARGS__)
#define olCreateEventWithCodeLoc(queue, ...) olCreateEventWithCodeLoc(queue, OL_EVENT_FLAGS_NONE, __VA_ARGS__)
#define olLaunchKernelWithCodeLoc(queue, on, kernel, arguments, size, shape, ...) \
  olLaunchKernelWithCodeLoc(queue, on, kernel, shape, LISTED(arguments, size), __VA_ARGS__)
#define olMemUnregisterWithCodeLoc(on, memory, ...) \
  olMemUnregisterWithCodeLoc(on, memory, OL_MEMORY_REGISTER_FLAG_UNLOCK_MEMORY, __VA_ARGS__)
#endif
#else
#define START olInit
#define CREATE_EVENT olCreateEvent
#define LAUNCH olLaunchKernel
#endif

/* `devices` are those that can run the kernels, and `device` is the first of them. */
static ol_device_handle_t host, devices[16], device;
static unsigned device_count, listed_count;
static bool on_gpu;

static inline bool note_device(ol_device_handle_t found, void *kernels) {
  bool valid;
  listed_count++;
  OK(olIsValidBinary(found, ((Image *)kernels)->bytes, ((Image *)kernels)->len, &valid));
  if (valid && device_count < COUNT(devices)) devices[device_count++] = found;
  if (INFO(Device, ol_device_type_t, found, OL_DEVICE_INFO_TYPE) == OL_DEVICE_TYPE_HOST) host = found;
  return true;
}

static inline void find_devices(void) {
  Image kernels = read_image(".image");
  watchdog();
  device_count = listed_count = 0;
  OK(START());
  OK(olIterateDevices(note_device, &kernels));
  free(kernels.bytes);
  device = devices[0];
  on_gpu = device && INFO(Device, ol_device_type_t, device, OL_DEVICE_INFO_TYPE) == OL_DEVICE_TYPE_GPU;
}

static inline void start(void) {
  find_devices();
  CHECK(device, "no device");
}

static inline ol_program_handle_t load(ol_device_handle_t on, const char *suffix) {
  Image image = read_image(suffix);
  ol_program_handle_t program;
  OK(olCreateProgram(on, image.bytes, image.len, &program));
  memset(image.bytes, 0xff, image.len);
  free(image.bytes);
  return program;
}

static inline ol_symbol_handle_t symbol_of(ol_program_handle_t program, const char *name, ol_symbol_kind_t kind) {
  ol_symbol_handle_t symbol;
  OK(olGetSymbol(program, name, kind, &symbol));
  return symbol;
}

static inline void *address_of(ol_program_handle_t program, const char *name) {
  return INFO(Symbol, void *, symbol_of(program, name, VARIABLE), OL_SYMBOL_INFO_GLOBAL_VARIABLE_ADDRESS);
}

static inline void *allocate(ol_device_handle_t on, ol_alloc_type_t type, size_t size) {
  void *memory;
  OK(olMemAlloc(on, type, size, &memory));
  return memory;
}

static inline ol_queue_handle_t queue_on(ol_device_handle_t on) {
  ol_queue_handle_t queue;
  OK(olCreateQueue(on, &queue));
  return queue;
}

static inline ol_event_handle_t event_on(ol_queue_handle_t queue) {
  ol_event_handle_t event;
  OK(CREATE_EVENT(queue, &event));
  return event;
}

static const ol_kernel_launch_size_args_t one_thread = {1, {1, 1, 1}, {1, 1, 1}, 0};
static const ol_kernel_launch_size_args_t many_threads = {1, {7, 1, 1}, {96, 1, 1}, 0};
#define WIDE (on_gpu ? &many_threads : &one_thread)

/* The arguments of `scale`. */
typedef struct { void *to; const void *from; size_t count, factor; } Scale;

static inline void scale(ol_queue_handle_t queue, ol_device_handle_t on, ol_symbol_handle_t kernel, Scale arguments) {
  OK(LAUNCH(queue, on, kernel, &arguments, sizeof arguments, WIDE));
}

static inline bool holds_there(ol_device_handle_t on, const void *memory, size_t len, unsigned seed) {
  void *copy = malloc(len);
  OK(olMemcpy(NULL, copy, host, memory, on, len));
  bool same = holds(copy, len, seed);
  free(copy);
  return same;
}

static inline void fill_there(ol_device_handle_t on, void *memory, size_t len, unsigned seed) {
  void *source = malloc(len);
  fill(source, len, seed);
  OK(olMemcpy(NULL, memory, on, source, host, len));
  free(source);
}

static inline void close_gate(ol_queue_handle_t queue, Gate *gate) {
  gate->reached = gate->open = false;
  OK(olLaunchHostFunction(queue, stand_at, gate));
}
#endif
