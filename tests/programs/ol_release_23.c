/* What liboffload 23 adds or changes. */
// needs: ol23
// flags: -lLLVMOffload
// kernels: ol_kernels.lib.c
// run: OUTBOARD_DRIVERS=cuda,cpu
// check: OUTBOARD_DRIVERS=cuda,cpu
// never: error:
#define OL_OWN_SIGNATURES
#include "ol.h"

#define HERE &(ol_code_location_t){"f", "solver.c", 12, 1}

static bool count_device(ol_device_handle_t found, void *count) { return ++*(unsigned *)count; }

static unsigned devices_with(const ol_init_args_t *arguments) {
  unsigned count = 0;
  OK(olInitWithCodeLoc(arguments, HERE));
  OK(olIterateDevices(count_device, &count));
  OK(olShutDown());
  return count;
}

static void platforms(void) {
  ol_init_args_t arguments = OL_INIT_ARGS_INIT;
  unsigned all = devices_with(NULL);
  MUST(all > 1 && devices_with(&arguments) == all);
  arguments.NumPlatforms = 1;
  FAILS(INVALID_NULL_POINTER, "olInit at solver.c:12: Platforms", olInitWithCodeLoc(&arguments, HERE));
  arguments.Platforms = (ol_platform_backend_t[]){OL_PLATFORM_BACKEND_AMDGPU};
  /* The host is always listed. */
  MUST(devices_with(&arguments) == 1);
  arguments.Size = 8;
  FAILS(INVALID_SIZE, "Size of 8", olInit(&arguments));
  FAILS(UNINITIALIZED, "olInit", olShutDown());
}

static void launches(ol_queue_handle_t queue, ol_program_handle_t program) {
  ol_symbol_handle_t mixed = symbol_of(program, "mixed", KERNEL), wide = symbol_of(program, "wide", KERNEL);
  double *sum = allocate(device, OL_ALLOC_TYPE_MANAGED, sizeof *sum), d = 300.25;
  char a = 1;
  short b = -20;
  float c = 0.5f;
  int e = 4000;
  void *values[] = {&a, &b, &c, &d, &sum, &e};
  size_t sizes[] = {1, 2, 4, 8, 8, 4};
  bool is_cooperative = false;
  ol_kernel_launch_prop_t properties[] = {{OL_KERNEL_LAUNCH_PROP_TYPE_IS_COOPERATIVE, &is_cooperative}, OL_KERNEL_LAUNCH_PROP_END};
  OK(olLaunchKernel(NULL, device, mixed, &one_thread, NULL, 6, values, sizes));
  MUST(*sum == 4281.75);
  e = 5000;
  OK(olLaunchKernelWithCodeLoc(queue, device, mixed, &one_thread, properties, 6, values, sizes, HERE));
  e = 0;
  OK(olSyncQueue(queue));
  MUST(*sum == 5281.75);

  struct { int x, y, z; } triple = {20, 300, 4000};
  struct { double x, y; } pair = {0.5, 50000};
  OK(olLaunchKernel(NULL, device, wide, &one_thread, NULL, 4, (void *[]){&a, &triple, &pair, &sum}, (size_t[]){1, 12, 16, 8}));
  MUST(*sum == 54321.5);
  OK(olLaunchKernel(NULL, device, symbol_of(program, "count", KERNEL), &one_thread, NULL, 0, NULL, NULL));
  OK(olMemcpy(NULL, &e, host, address_of(program, "counts"), device, sizeof e));
  MUST(e == 11);

  FAILS(INVALID_ARGUMENT, "at solver.c:12: only one", olLaunchKernelWithCodeLoc(queue, device, mixed, &one_thread, NULL, 6, values, NULL, HERE));
  FAILS(INVALID_ARGUMENT, "NumArgs is 6", olLaunchKernel(queue, device, mixed, &one_thread, NULL, 6, NULL, NULL));
  FAILS(INVALID_ARGUMENT, "argument 1 is null", olLaunchKernel(queue, device, mixed, &one_thread, NULL, 6, (void *[6]){&a}, sizes));
  FAILS(INVALID_SIZE, "argument 1 cannot", olLaunchKernel(queue, device, mixed, &one_thread, NULL, 6, values, (size_t[6]){1, -1}));
  if (on_gpu) FAILS(INVALID_ARGUMENT, "takes 6 arguments", olLaunchKernel(queue, device, mixed, &one_thread, NULL, 5, values, sizes));

  uint32_t groups;
  is_cooperative = true;
  MUST(!INFO(Device, bool, device, OL_DEVICE_INFO_COOPERATIVE_LAUNCH_SUPPORT));
  FAILS(UNSUPPORTED, "cooperative", olLaunchKernel(queue, device, mixed, &one_thread, properties, 6, values, sizes));
  FAILS(UNSUPPORTED, "cooperative", olGetKernelMaxCooperativeGroupCount(device, mixed, &one_thread, &groups));
  FAILS(SYMBOL_KIND, "variable", olGetKernelMaxCooperativeGroupCount(device, symbol_of(program, "counts", VARIABLE), &one_thread, &groups));
  properties[0].type = 77;
  FAILS(INVALID_ENUMERATION, "property 77", olLaunchKernel(queue, device, mixed, &one_thread, properties, 6, values, sizes));
  OK(olSyncQueue(queue));
  MUST(*sum == 54321.5);
  OK(olMemFree(sum));
}

static void pause_briefly(void *unused) { usleep(20000); }

static void events(ol_queue_handle_t queue) {
  static Gate gate;
  ol_event_handle_t start, end, plain;
  float milliseconds = -1;
  bool is_done = true;
  OK(olCreateEvent(queue, OL_EVENT_FLAGS_ENABLE_PROFILING, &start));
  OK(olSyncEvent(start));
  OK(olLaunchHostFunction(queue, pause_briefly, NULL));
  OK(olCreateEventWithCodeLoc(queue, OL_EVENT_FLAGS_ENABLE_PROFILING, &end, HERE));
  close_gate(queue, &gate);
  OK(olCreateEvent(queue, OL_EVENT_FLAGS_NONE, &plain));
  OK(olQueryQueue(queue, &is_done));
  OK(olQueryQueue(queue, NULL));
  MUST(!is_done);
  gate.open = true;
  while (!is_done) OK(olQueryQueue(queue, &is_done));
  OK(olGetEventElapsedTime(start, end, &milliseconds));
  CHECK(milliseconds >= 19 && milliseconds < 19000, "%f ms", milliseconds);
  FAILS(INVALID_ARGUMENT, "ENABLE_PROFILING", olGetEventElapsedTime(start, plain, &milliseconds));
  FAILS(INVALID_NULL_POINTER, "ElapsedTime", olGetEventElapsedTime(start, end, NULL));
  FAILS(INVALID_ENUMERATION, "at solver.c:12: an event has no flags", olCreateEventWithCodeLoc(queue, 6, &end, HERE));
  if (device_count < 2) return;
  OK(olCreateEvent(queue_on(devices[1]), OL_EVENT_FLAGS_ENABLE_PROFILING, &end));
  FAILS(INVALID_DEVICE, "the events are on", olGetEventElapsedTime(start, end, &milliseconds));
}

static void memory(ol_queue_handle_t queue) {
  static _Alignas(4096) char here[4096];
  void *places[17], *pinned;
  for (int type = 0; type < OL_ALLOC_TYPE_LAST; type++) {
    for (size_t shift = 0; shift < COUNT(places); shift++) {
      OK(olMemAllocAligned(device, type, 24, 1 << shift, &places[shift]));
      MUST((uintptr_t)places[shift] % (1 << shift) == 0);
      MUST(INFO(Mem, ol_alloc_type_t, places[shift], OL_MEM_INFO_TYPE) == type);
    }
    for (size_t shift = 0; shift < COUNT(places); shift++) OK(olMemFree(places[shift]));
  }
  FAILS(INVALID_ARGUMENT, "power of two", olMemAllocAligned(device, OL_ALLOC_TYPE_DEVICE, 8, 0, places));
  FAILS(INVALID_ARGUMENT, "power of two", olMemAllocAligned(device, OL_ALLOC_TYPE_DEVICE, 8, 24, places));
  MUST(olMemAllocAligned(device, OL_ALLOC_TYPE_DEVICE, 8, 1ull << 63, places));

  void *managed = allocate(device, OL_ALLOC_TYPE_MANAGED, 1 << 20);
  const void *starts[] = {managed, here, managed};
  size_t sizes[] = {1 << 20, sizeof here, 0};
  fill(managed, 1 << 20, 5);
  OK(olMemPrefetch(queue, 3, starts, sizes, OL_MEM_MIGRATION_FLAG_HOST_TO_DEVICE));
  OK(olMemPrefetch(queue, 3, starts, sizes, OL_MEM_MIGRATION_FLAG_DEVICE_TO_HOST));
  OK(olMemPrefetch(queue, 0, NULL, NULL, OL_MEM_MIGRATION_FLAG_HOST_TO_DEVICE));
  OK(olSyncQueue(queue));
  MUST(holds(managed, 1 << 20, 5));
  FAILS(INVALID_NULL_POINTER, "Sizes", olMemPrefetch(queue, 1, starts, NULL, 1));
  FAILS(INVALID_ENUMERATION, "flags", olMemPrefetch(queue, 1, starts, sizes, 4));
  OK(olMemFree(managed));

  OK(olMemRegister(device, here, sizeof here, OL_MEMORY_REGISTER_FLAG_LOCK_MEMORY, &pinned));
  OK(olMemUnregister(device, here, OL_MEMORY_REGISTER_FLAG_UNLOCK_MEMORY));
  FAILS(INVALID_NULL_POINTER, "at solver.c:12", olMemUnregisterWithCodeLoc(device, NULL, OL_MEMORY_REGISTER_FLAG_UNLOCK_MEMORY, HERE));
}

static unsigned answer(void *port, unsigned lanes) { return 0; }

int main(void) {
  platforms();
  start();
  ol_queue_handle_t queue = queue_on(device);
  MUST(INFO(Device, bool, device, OL_DEVICE_INFO_DOUBLE_FP_SUPPORT));
  launches(queue, load(device, ".image"));
  events(queue);
  memory(queue);
  ol_platform_handle_t platform = INFO(Device, ol_platform_handle_t, device, OL_DEVICE_INFO_PLATFORM);
  OK(olPlatformRegisterRPCCallback(platform, answer));
  OK(olShutDown());
  return 0;
}
