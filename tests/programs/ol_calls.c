/* Calls every liboffload function, well and badly, and prints each result in a form that does not
   change from run to run. LLVM's library survives all of it, so tests/liboffload can compare the two.
   A line that starts with `~` is one of the differences in docs/liboffload.md.

   Arguments: `located` uses the WithCodeLoc forms; `host` leaves out what needs a device. */
// needs: 22
// flags: -I/usr/lib/llvm-22/include -lLLVMOffload
// kernels: ol_kernels.lib.c
// run: OUTBOARD_DRIVERS=cuda,cpu
// mistaken
// run: OUTBOARD_DRIVERS=cuda,cpu located
// mistaken
// run: OUTBOARD_DRIVERS=cuda,cpu OFFLOAD_TRACE=1 located
// mistaken
// says: outboard: olMemAlloc\(device: 0x6f6c\w+, kind: 1, size: 0, out: 0x\w+\) at .*ol_calls.c:\d+ -> InvalidSize: Size is 0
// says: outboard: olSyncQueue\(queue: 0x6f6c\w+\) at .* -> success
#include "ol.h"

static bool located;
static int wrong;

#define HERE &(ol_code_location_t){__func__, __FILE__, __LINE__, 1}
#define CALL(function, ...) \
  (located ? function##WithCodeLoc(__VA_ARGS__ __VA_OPT__(, ) HERE) : function(__VA_ARGS__))
#define GIVES(code, function, ...) show(#function "(" #__VA_ARGS__ ")", CALL(function, __VA_ARGS__), OL_ERRC_##code)
#define WORKS(function, ...) show(#function "(" #__VA_ARGS__ ")", CALL(function, __VA_ARGS__), OL_ERRC_SUCCESS)
#define ONLY_OURS_GIVES(code, function, ...) \
  show("~" #function "(" #__VA_ARGS__ ")", CALL(function, __VA_ARGS__), OL_ERRC_##code)
#define SEES(condition) see(#condition, condition)

static void show(const char *call, ol_result_t result, ol_errc_t expected) {
  ol_errc_t code = result ? result->Code : OL_ERRC_SUCCESS;
  printf("%s -> %d\n", call, code);
  if (code == expected && (!result || *result->Details)) return;
  fprintf(stderr, "FAIL: %s should give %d: %s\n", call, expected, result ? result->Details : "");
  wrong++;
}

static void see(const char *condition, bool holds) {
  printf("%s -> %s\n", condition, holds ? "true" : "false");
  if (!holds) fprintf(stderr, "FAIL: %s\n", condition), wrong++;
}

/* The ways to ask badly for a property of more than one byte. */
#define BAD_QUESTIONS(what, subject, property, null_code)                        \
  do {                                                                           \
    char room[256];                                                              \
    size_t size;                                                                 \
    GIVES(INVALID_SIZE, olGet##what##Info, subject, property, 0, room);          \
    GIVES(INVALID_SIZE, olGet##what##Info, NULL, property, 0, NULL);             \
    GIVES(INVALID_SIZE, olGet##what##Info, subject, property, 1, room);          \
    GIVES(null_code, olGet##what##Info, NULL, property, 256, room);              \
    GIVES(INVALID_NULL_POINTER, olGet##what##Info, subject, property, 256, NULL); \
    GIVES(INVALID_ENUMERATION, olGet##what##Info, subject, 77, 256, room);       \
    GIVES(null_code, olGet##what##InfoSize, NULL, property, &size);              \
    GIVES(INVALID_NULL_POINTER, olGet##what##InfoSize, subject, property, NULL); \
    GIVES(INVALID_ENUMERATION, olGet##what##InfoSize, subject, 77, &size);       \
  } while (0)

/* A property has this value and its size, and no byte behind it is written. */
#define HAS(what, subject, property, type, expected)                             \
  do {                                                                           \
    struct { type value; char behind; } got = {.behind = 'x'};                   \
    size_t size = 0;                                                             \
    WORKS(olGet##what##InfoSize, subject, property, &size);                      \
    WORKS(olGet##what##Info, subject, property, sizeof got, &got);               \
    see(#property " is " #expected, size == sizeof(type) && got.value == (expected) && got.behind == 'x'); \
  } while (0)

static void show_value(const char *what, int property, bool differs, bool is_text, const char *bytes, size_t size) {
  printf("%s%s %d:", differs ? "~" : "", what, property);
  if (is_text) printf(" %s", bytes);
  for (size_t at = 0; !is_text && at < size; at += 4) printf(" %u", *(const unsigned *)(bytes + at));
  printf("\n");
  if (is_text) SEES(size == strlen(bytes) + 1 && size > 1);
}

static void properties(ol_device_handle_t subject) {
  _Alignas(8) char bytes[256];
  size_t size;
  bool is_host = subject == host;
  printf("== the %s\n", is_host ? "host" : "device");
  ol_platform_handle_t platform = INFO(Device, ol_platform_handle_t, subject, OL_DEVICE_INFO_PLATFORM);
  for (int property = 0; property < OL_PLATFORM_INFO_LAST; property++) {
    OK(CALL(olGetPlatformInfoSize, platform, property, &size));
    OK(CALL(olGetPlatformInfo, platform, property, size, bytes));
    show_value("platform", property, property == OL_PLATFORM_INFO_VENDOR_NAME, property != OL_PLATFORM_INFO_BACKEND, bytes, size);
  }
  SEES((INFO(Platform, ol_platform_backend_t, platform, OL_PLATFORM_INFO_BACKEND) == OL_PLATFORM_BACKEND_HOST) == is_host);
  for (int property = 0; property < OL_DEVICE_INFO_LAST; property++) {
    if (property == OL_DEVICE_INFO_PLATFORM) continue;
    memset(bytes, 0, sizeof bytes);
    OK(CALL(olGetDeviceInfoSize, subject, property, &size));
    OK(CALL(olGetDeviceInfo, subject, property, size, bytes));
    bool differs = is_host ? property == OL_DEVICE_INFO_VENDOR || property == OL_DEVICE_INFO_DRIVER_VERSION ||
                                 property == OL_DEVICE_INFO_MAX_CLOCK_FREQUENCY || property == OL_DEVICE_INFO_MEMORY_CLOCK_RATE
                           : property == OL_DEVICE_INFO_UID || property == OL_DEVICE_INFO_WORK_GROUP_LOCAL_MEM_SIZE;
    show_value("device", property, differs, property >= OL_DEVICE_INFO_NAME && property <= OL_DEVICE_INFO_DRIVER_VERSION, bytes, size);
  }
  BAD_QUESTIONS(Platform, platform, OL_PLATFORM_INFO_NAME, INVALID_NULL_HANDLE);
  BAD_QUESTIONS(Device, subject, OL_DEVICE_INFO_NAME, INVALID_NULL_HANDLE);
}

static bool count_all(ol_device_handle_t unused, void *count) { return ++*(unsigned *)count; }
static bool count_one(ol_device_handle_t unused, void *count) { return !++*(unsigned *)count; }
static void add_one(void *count) { ++*(unsigned *)count; }

static void with_no_device(void) {
  unsigned all = 0, one = 0, word = 5, copy = 0;
  bool valid = true;
  void *memory;
  size_t size;
  ol_queue_handle_t queue;
  ol_event_handle_t event = NULL;
  ol_program_handle_t program;
  ol_symbol_handle_t symbol;
  puts("== with no device");
  WORKS(olIterateDevices, count_all, &all);
  WORKS(olIterateDevices, count_one, &one);
  SEES(all == listed_count && one == 1);
  GIVES(INVALID_NULL_POINTER, olIterateDevices, NULL, NULL);

  WORKS(olMemcpy, NULL, &copy, host, &word, host, sizeof word);
  SEES(copy == 5);
  GIVES(INVALID_NULL_HANDLE, olMemcpy, NULL, &copy, NULL, &word, host, 4);
  GIVES(INVALID_NULL_HANDLE, olMemcpy, NULL, NULL, host, &word, NULL, 4);
  GIVES(INVALID_NULL_POINTER, olMemcpy, NULL, NULL, host, &word, host, 4);
  GIVES(INVALID_NULL_POINTER, olMemcpy, NULL, &copy, host, NULL, host, 4);
  GIVES(INVALID_SIZE, olMemAlloc, NULL, OL_ALLOC_TYPE_DEVICE, 0, NULL);
  GIVES(INVALID_NULL_HANDLE, olMemAlloc, NULL, OL_ALLOC_TYPE_DEVICE, 8, &memory);
  GIVES(INVALID_NULL_POINTER, olMemFree, NULL);
  GIVES(INVALID_ARGUMENT, olMemFree, &word);
  GIVES(NOT_FOUND, olGetMemInfo, &word, OL_MEM_INFO_SIZE, sizeof size, &size);
  GIVES(NOT_FOUND, olGetMemInfoSize, &word, OL_MEM_INFO_SIZE, &size);
  GIVES(INVALID_SIZE, olMemFill, NULL, &copy, 4, &word, 6);
  GIVES(INVALID_NULL_POINTER, olMemFill, NULL, NULL, 4, &word, 4);
  GIVES(INVALID_NULL_POINTER, olMemFill, NULL, &copy, 4, NULL, 4);
  GIVES(INVALID_SIZE, olMemRegister, NULL, &word, 0, 0, &memory);
  GIVES(INVALID_NULL_HANDLE, olMemRegister, NULL, &word, 4, 0, &memory);
  GIVES(INVALID_NULL_HANDLE, olMemUnregister, NULL, &word);

  GIVES(INVALID_NULL_HANDLE, olCreateQueue, NULL, &queue);
  GIVES(INVALID_NULL_HANDLE, olDestroyQueue, NULL);
  GIVES(INVALID_NULL_HANDLE, olSyncQueue, NULL);
  GIVES(INVALID_NULL_HANDLE, olLaunchHostFunction, NULL, add_one, &one);
  GIVES(INVALID_NULL_HANDLE, olCreateEvent, NULL, &event);
  GIVES(INVALID_NULL_HANDLE, olDestroyEvent, NULL);
  GIVES(INVALID_NULL_HANDLE, olSyncEvent, NULL);
  GIVES(INVALID_NULL_HANDLE, olWaitEvents, NULL, &event, 1);

  WORKS(olIsValidBinary, host, "text", 4, &valid);
  SEES(!valid);
  GIVES(INVALID_NULL_HANDLE, olIsValidBinary, NULL, "text", 4, &valid);
  GIVES(INVALID_NULL_POINTER, olIsValidBinary, host, NULL, 4, &valid);
  GIVES(INVALID_NULL_POINTER, olIsValidBinary, host, "text", 4, NULL);
  GIVES(INVALID_NULL_HANDLE, olCreateProgram, NULL, "text", 4, &program);
  GIVES(INVALID_NULL_HANDLE, olDestroyProgram, NULL);
  GIVES(INVALID_NULL_HANDLE, olGetSymbol, NULL, "count", KERNEL, &symbol);
  GIVES(INVALID_ARGUMENT, olLaunchKernel, NULL, NULL, NULL, NULL, 8, NULL);
}

static void memory(ol_queue_handle_t queue) {
  enum { LEN = 3000 };
  static _Alignas(4096) char here[3 * LEN], back[LEN];
  void *places[OL_ALLOC_TYPE_LAST], *other;
  puts("== memory");
  for (int type = 0; type < OL_ALLOC_TYPE_LAST; type++) {
    WORKS(olMemAlloc, device, type, LEN, &places[type]);
    char *last = (char *)places[type] + LEN - 1;
    HAS(Mem, last, OL_MEM_INFO_DEVICE, ol_device_handle_t, device);
    HAS(Mem, last, OL_MEM_INFO_BASE, void *, places[type]);
    HAS(Mem, last, OL_MEM_INFO_SIZE, size_t, LEN);
    HAS(Mem, last, OL_MEM_INFO_TYPE, ol_alloc_type_t, type);
    GIVES(NOT_FOUND, olGetMemInfo, last + 1, OL_MEM_INFO_BASE, sizeof other, &other);
    SEES((uintptr_t)places[type] % 16 == 0);
  }
  char *pinned = places[OL_ALLOC_TYPE_HOST], *there = places[OL_ALLOC_TYPE_DEVICE], *managed = places[OL_ALLOC_TYPE_MANAGED];
  BAD_QUESTIONS(Mem, there, OL_MEM_INFO_BASE, INVALID_NULL_POINTER);
  GIVES(INVALID_SIZE, olMemAlloc, device, OL_ALLOC_TYPE_DEVICE, 0, &other);
  GIVES(INVALID_NULL_POINTER, olMemAlloc, device, OL_ALLOC_TYPE_DEVICE, 8, NULL);
  ONLY_OURS_GIVES(INVALID_ENUMERATION, olMemAlloc, device, 77, 8, &other);
  ONLY_OURS_GIVES(OUT_OF_RESOURCES, olMemAlloc, device, OL_ALLOC_TYPE_DEVICE, 1ull << 50, &other);

  for (int queued = 0; queued < 2; queued++) {
    ol_queue_handle_t on = queued ? queue : NULL;
    fill(here, LEN, queued);
    WORKS(olMemcpy, on, there, device, here, host, LEN);
    WORKS(olMemcpy, on, managed, device, there, device, LEN);
    WORKS(olMemcpy, on, pinned, host, managed, device, LEN);
    WORKS(olMemcpy, on, back, host, there, device, LEN);
    WORKS(olMemcpy, on, there, device, back, host, 0);
    WORKS(olSyncQueue, queue);
    SEES(holds(pinned, LEN, queued) && holds(managed, LEN, queued) && holds(back, LEN, queued));
  }
  GIVES(INVALID_ARGUMENT, olMemcpy, queue, back, host, here, host, LEN);

  static const size_t units[] = {1, 2, 3, 4, 8, 12, 17, 100};
  for (size_t which = 0; which < COUNT(units); which++) {
    size_t unit = units[which], len = (LEN - 16) / unit * unit;
    _Alignas(8) char pattern[100];
    bool right = true;
    fill(pattern, unit, 9);
    WORKS(olMemFill, queue, there, 1, "\x5a", LEN);
    WORKS(olMemFill, queue, there + 8, unit, pattern, len);
    memset(pattern, 0, unit);
    WORKS(olMemcpy, queue, back, host, there, device, LEN);
    WORKS(olSyncQueue, queue);
    for (size_t at = 0; at < len; at += unit) right &= holds(back + 8 + at, unit, 9);
    SEES(right && back[7] == 0x5a && back[8 + len] == 0x5a);
  }
  WORKS(olMemFill, queue, there, 4, "none", 0);

  void *whole, *part;
  WORKS(olMemRegister, device, here + LEN, LEN, 0, &whole);
  WORKS(olMemRegister, device, here + LEN + 64, 64, 0, &part);
  SEES(part == (char *)whole + 64);
  GIVES(INVALID_ARGUMENT, olMemRegister, device, here + LEN + 64, LEN, 0, &other);
  GIVES(INVALID_SIZE, olMemRegister, device, here, 0, 0, &other);
  GIVES(INVALID_NULL_POINTER, olMemRegister, device, NULL, 8, 0, &other);
  GIVES(INVALID_NULL_POINTER, olMemRegister, device, here, 8, 0, NULL);
  fill(here + LEN, LEN, 4);
  WORKS(olMemcpy, queue, there, device, whole, host, LEN);
  WORKS(olSyncQueue, queue);
  SEES(holds_there(device, there, LEN, 4));
  GIVES(INVALID_NULL_POINTER, olMemUnregister, device, NULL);
  GIVES(INVALID_ARGUMENT, olMemUnregister, device, back);
  WORKS(olMemUnregister, device, here + LEN + 64);
  WORKS(olMemUnregister, device, here + LEN);
  GIVES(INVALID_ARGUMENT, olMemUnregister, device, here + LEN);

  GIVES(INVALID_ARGUMENT, olMemFree, there + 8);
  for (int type = 0; type < OL_ALLOC_TYPE_LAST; type++) {
    WORKS(olMemFree, places[type]);
    GIVES(INVALID_ARGUMENT, olMemFree, places[type]);
    GIVES(NOT_FOUND, olGetMemInfo, places[type], OL_MEM_INFO_BASE, sizeof other, &other);
  }
}

static void queues_and_events(ol_queue_handle_t queue) {
  static Gate gate;
  ol_queue_handle_t second;
  ol_event_handle_t events[3] = {NULL};
  unsigned calls = 0;
  puts("== queues and events");
  GIVES(INVALID_NULL_POINTER, olCreateQueue, device, NULL);
  WORKS(olCreateQueue, device, &second);
  HAS(Queue, second, OL_QUEUE_INFO_DEVICE, ol_device_handle_t, device);
  HAS(Queue, second, OL_QUEUE_INFO_EMPTY, bool, true);
  BAD_QUESTIONS(Queue, second, OL_QUEUE_INFO_DEVICE, INVALID_NULL_HANDLE);
  GIVES(INVALID_NULL_POINTER, olCreateEvent, second, NULL);
  WORKS(olCreateEvent, second, &events[0]);
  HAS(Event, events[0], OL_EVENT_INFO_QUEUE, ol_queue_handle_t, second);
  HAS(Event, events[0], OL_EVENT_INFO_IS_COMPLETE, bool, true);
  BAD_QUESTIONS(Event, events[0], OL_EVENT_INFO_QUEUE, INVALID_NULL_HANDLE);

  GIVES(INVALID_NULL_POINTER, olLaunchHostFunction, second, NULL, NULL);
  WORKS(olLaunchHostFunction, second, stand_at, &gate);
  WORKS(olCreateEvent, second, &events[1]);
  HAS(Queue, second, OL_QUEUE_INFO_EMPTY, bool, false);
  HAS(Event, events[1], OL_EVENT_INFO_IS_COMPLETE, bool, false);
  GIVES(INVALID_NULL_POINTER, olWaitEvents, queue, NULL, 0);
  GIVES(INVALID_NULL_HANDLE, olWaitEvents, queue, events + 2, 1);
  WORKS(olWaitEvents, queue, events, 0);
  WORKS(olWaitEvents, second, events, 2);
  WORKS(olWaitEvents, queue, events, 2);
  WORKS(olLaunchHostFunction, queue, add_one, &calls);
  WORKS(olDestroyQueue, second);
  usleep(10000);
  SEES(calls == 0);
  gate.open = true;
  WORKS(olSyncEvent, events[1]);
  WORKS(olSyncEvent, events[0]);
  WORKS(olSyncQueue, queue);
  SEES(calls == 1);
  HAS(Queue, queue, OL_QUEUE_INFO_EMPTY, bool, true);
  WORKS(olDestroyEvent, events[0]);
  WORKS(olDestroyEvent, events[1]);
}

static void gpu_kernels(ol_queue_handle_t queue, ol_program_handle_t program, void *result) {
  ol_symbol_handle_t shape = symbol_of(program, "shape", KERNEL), reverse = symbol_of(program, "reverse", KERNEL);
  ol_kernel_launch_size_args_t box = {3, {2, 3, 4}, {5, 6, 7}, 0};
  WORKS(olLaunchKernel, NULL, device, shape, &result, sizeof result, &box);
  SEES(!memcmp(result, (unsigned[]){2, 3, 4, 5, 6, 7}, 24));
  GIVES(INVALID_ARGUMENT, olLaunchKernel, queue, device, shape, &result, 4, &box);
  GIVES(INVALID_ARGUMENT, olLaunchKernel, queue, device, shape, NULL, 0, &box);

  /* The second is more than a kernel gets without asking. */
  for (size_t count = 1000; count < 30000; count += 24000) {
    struct { unsigned *values; size_t count; } arguments = {result, count};
    ol_kernel_launch_size_args_t group = {1, {1, 1, 1}, {128, 1, 1}, 4 * count};
    bool right = true;
    for (size_t i = 0; i < count; i++) arguments.values[i] = i;
    WORKS(olLaunchKernel, NULL, device, reverse, &arguments, sizeof arguments, &group);
    for (size_t i = 0; i < count; i++) right &= arguments.values[i] == count - 1 - i;
    SEES(right);
  }
  for (size_t shared = 0, size; shared <= 48000; shared += 16000) {
    WORKS(olCalculateOptimalOccupancy, device, symbol_of(program, "hungry", KERNEL), shared, &size);
    printf("the fullest group with %zu shared bytes: %zu\n", shared, size);
    SEES(size % 32 == 0 && size > 0 && size < 1024);
  }
}

static void programs(ol_queue_handle_t queue) {
  enum { COUNTED = 25000 };
  Image image = read_image(".image");
  ol_program_handle_t program, refused;
  ol_symbol_handle_t kernel, variable, again;
  bool valid = false;
  size_t size;
  puts("== programs");
  WORKS(olIsValidBinary, device, image.bytes, image.len, &valid);
  SEES(valid);
  WORKS(olIsValidBinary, device, image.bytes, 0, &valid);
  SEES(!valid);
  WORKS(olIsValidBinary, device, "not an image", 12, &valid);
  SEES(!valid);
  GIVES(INVALID_NULL_POINTER, olCreateProgram, device, NULL, image.len, &program);
  GIVES(INVALID_NULL_POINTER, olCreateProgram, device, image.bytes, image.len, NULL);
  ONLY_OURS_GIVES(INVALID_BINARY, olCreateProgram, device, "not an image", 12, &refused);
  WORKS(olCreateProgram, device, image.bytes, image.len, &program);
  memset(image.bytes, 0, image.len);

  WORKS(olGetSymbol, program, "scale", KERNEL, &kernel);
  WORKS(olGetSymbol, program, "counts", VARIABLE, &variable);
  WORKS(olGetSymbol, program, "scale", KERNEL, &again);
  SEES(again == kernel);
  GIVES(NOT_FOUND, olGetSymbol, program, "absent", KERNEL, &again);
  GIVES(NOT_FOUND, olGetSymbol, program, "absent", VARIABLE, &again);
  GIVES(NOT_FOUND, olGetSymbol, program, "counts", KERNEL, &again);
  ONLY_OURS_GIVES(NOT_FOUND, olGetSymbol, program, "scale", VARIABLE, &again);
  GIVES(INVALID_ENUMERATION, olGetSymbol, program, "scale", 77, &again);
  GIVES(INVALID_NULL_POINTER, olGetSymbol, program, NULL, KERNEL, &again);
  GIVES(INVALID_NULL_POINTER, olGetSymbol, program, "scale", KERNEL, NULL);
  HAS(Symbol, kernel, OL_SYMBOL_INFO_KIND, ol_symbol_kind_t, KERNEL);
  HAS(Symbol, variable, OL_SYMBOL_INFO_KIND, ol_symbol_kind_t, VARIABLE);
  HAS(Symbol, variable, OL_SYMBOL_INFO_GLOBAL_VARIABLE_SIZE, size_t, 12);
  GIVES(SYMBOL_KIND, olGetSymbolInfo, kernel, OL_SYMBOL_INFO_GLOBAL_VARIABLE_SIZE, sizeof size, &size);
  GIVES(SYMBOL_KIND, olGetSymbolInfoSize, kernel, OL_SYMBOL_INFO_GLOBAL_VARIABLE_ADDRESS, &size);
  BAD_QUESTIONS(Symbol, variable, OL_SYMBOL_INFO_KIND, INVALID_NULL_HANDLE);

  WORKS(olCalculateOptimalOccupancy, device, kernel, 0, &size);
  SEES(size == (on_gpu ? 1024 : 1));
  GIVES(SYMBOL_KIND, olCalculateOptimalOccupancy, device, variable, 0, &size);
  GIVES(INVALID_NULL_HANDLE, olCalculateOptimalOccupancy, NULL, kernel, 0, &size);
  GIVES(INVALID_NULL_HANDLE, olCalculateOptimalOccupancy, device, NULL, 0, &size);
  GIVES(INVALID_NULL_POINTER, olCalculateOptimalOccupancy, device, kernel, 0, NULL);
  ONLY_OURS_GIVES(INVALID_SIZE, olCalculateOptimalOccupancy, device, kernel, 1 << 20, &size);

  unsigned *values = allocate(device, OL_ALLOC_TYPE_MANAGED, COUNTED * sizeof *values), counts[3], started;
  Scale triple = {values, values, COUNTED, 3};
  bool right = true;
  for (unsigned i = 0; i < COUNTED; i++) values[i] = i;
  WORKS(olLaunchKernel, NULL, device, kernel, &triple, sizeof triple, WIDE);
  SEES(values[COUNTED - 1] == 3 * (COUNTED - 1));
  WORKS(olLaunchKernel, queue, device, kernel, &triple, sizeof triple, WIDE);
  triple.factor = 0;
  WORKS(olSyncQueue, queue);
  for (unsigned i = 0; i < COUNTED; i++) right &= values[i] == 9 * i;
  SEES(right);
  /* It has padding in the middle and at the end. */
  struct { char a; short b; float c; double d; void *sum; int e; } mixed;
  memset(&mixed, 0x77, sizeof mixed);
  mixed.a = 1, mixed.b = -20, mixed.c = 0.5f, mixed.d = 300.25, mixed.sum = values, mixed.e = 4000;
  WORKS(olLaunchKernel, NULL, device, symbol_of(program, "mixed", KERNEL), &mixed, sizeof mixed, &one_thread);
  SEES(*(double *)mixed.sum == 4281.75);

  ol_symbol_handle_t count = symbol_of(program, "count", KERNEL);
  WORKS(olLaunchKernel, queue, device, count, NULL, 0, &one_thread);
  WORKS(olLaunchKernel, queue, device, count, "", 1, &one_thread);
  WORKS(olMemcpy, queue, counts, host, address_of(program, "counts"), device, sizeof counts);
  WORKS(olMemcpy, queue, &started, host, address_of(program, "started"), device, sizeof started);
  WORKS(olSyncQueue, queue);
  SEES(counts[0] == 12 && counts[2] == 30 && started == 42);

  ol_kernel_launch_size_args_t empty = {1, {0, 1, 1}, {1, 1, 1}, 0}, crowded = {1, {1, 1, 1}, {2048, 1, 1}, 0};
  GIVES(SYMBOL_KIND, olLaunchKernel, queue, device, variable, NULL, 0, &one_thread);
  GIVES(INVALID_ARGUMENT, olLaunchKernel, queue, device, kernel, NULL, 8, &one_thread);
  GIVES(INVALID_DEVICE, olLaunchKernel, queue, host, count, NULL, 0, &one_thread);
  GIVES(INVALID_NULL_HANDLE, olLaunchKernel, queue, NULL, count, NULL, 0, &one_thread);
  GIVES(INVALID_NULL_HANDLE, olLaunchKernel, queue, device, NULL, NULL, 0, &one_thread);
  GIVES(INVALID_NULL_POINTER, olLaunchKernel, queue, device, count, NULL, 0, NULL);
  ONLY_OURS_GIVES(INVALID_SIZE, olLaunchKernel, queue, device, count, NULL, 0, &empty);
  ONLY_OURS_GIVES(INVALID_SIZE, olLaunchKernel, queue, device, count, NULL, 0, &crowded);
  if (on_gpu) gpu_kernels(queue, program, values);

  WORKS(olMemcpy, NULL, address_of(program, "farewell"), device, &values, host, sizeof values);
  WORKS(olDestroyProgram, program);
  SEES(values[0] == 12);
  WORKS(olMemFree, values);
}

static void uninitialised(void) {
  unsigned count = 0;
  puts("== uninitialised");
  GIVES(UNINITIALIZED, olIterateDevices, count_all, &count);
  GIVES(UNINITIALIZED, olMemFree, NULL);
  GIVES(UNINITIALIZED, olSyncQueue, NULL);
  GIVES(UNINITIALIZED, olGetDeviceInfo, NULL, OL_DEVICE_INFO_TYPE, 0, NULL);
  GIVES(UNINITIALIZED, olShutDown);
}

int main(int argc, char **argv) {
  bool host_only = false;
  for (int i = 1; i < argc; i++) located |= !strcmp(argv[i], "located"), host_only |= !strcmp(argv[i], "host");
  setvbuf(stdout, NULL, _IOLBF, 0);
  uninitialised();
  WORKS(olInit);
  find_devices();
  WORKS(olShutDown);
  CHECK(device || host_only, "no device");
  properties(host);
  with_no_device();
  if (!host_only) {
    ol_queue_handle_t queue = queue_on(device);
    properties(device);
    memory(queue);
    queues_and_events(queue);
    programs(queue);
    WORKS(olDestroyQueue, queue);
  }
  WORKS(olShutDown);
  uninitialised();
  return wrong != 0;
}
