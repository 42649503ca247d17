/* Each function of outboard.h does its work, with the right bytes and in the right order. */
// needs: 22
// links
// kernels: ol_kernels.lib.c
#include "capi.h"
#include <dlfcn.h>

enum { LEN = 4000, WORDS = LEN / 4 };
static Gate gate;

static void devices(void) {
  ob_device *found;
  ob_device_info info = info_of(device);
  OK(ob_device_find(info.uid, &found));
  MUST(found == device && *info.name && info.memory > 0 && strcmp(info.uid, info_of(other).uid));
  MUST(!on_gpu || (info.warp_size == 32 && info.max_block_threads == 1024 && !strncmp(info.architecture, "sm_", 3)));
  /* A program that is built for a later release has more members. */
  struct { ob_device_info known; uint64_t later; } longer = {.later = 7};
  OK(ob_device_describe(device, &longer.known, sizeof longer));
  MUST(longer.known.uid == info.uid && longer.later == 0);
}

static void heap(void) {
  for (ob_memory_kind kind = OB_MEMORY_DEVICE; kind <= OB_MEMORY_SHARED; kind++) {
    ob_heap_stats before = stats_of(kind);
    ob_memory_info info;
    void *memory;
    OK(ob_allocate(device, kind, LEN, 1 << 16, &memory));
    OK(ob_memory_find((char *)memory + LEN - 1, &info, sizeof info));
    MUST((uintptr_t)memory % (1 << 16) == 0);
    MUST(info.device == device && info.start == memory && info.size == LEN && info.kind == kind);
    MUST(stats_of(kind).requested >= before.requested + LEN && stats_of(kind).allocations == before.allocations + 1);
    fill_there(stream, memory, LEN, kind);
    OK(ob_prefetch(stream, OB_TO_HOST, memory, LEN));
    MUST(holds_there(stream, memory, LEN, kind) && (kind == OB_MEMORY_DEVICE || holds(memory, LEN, kind)));
    OK(ob_free(memory));
    FAILS(NOT_FOUND, "not in an allocation", ob_memory_find(memory, &info, sizeof info));
  }
  void *large = allocate(device, OB_MEMORY_DEVICE, 24 << 20);
  uint64_t reserved = stats_of(OB_MEMORY_DEVICE).reserved;
  OK(ob_free(large));
  OK(ob_heap_trim(device));
  MUST(stats_of(OB_MEMORY_DEVICE).reserved <= reserved - (24 << 20) && stats_of(OB_MEMORY_DEVICE).peak_reserved >= reserved);
}

static void copies(void) {
  enum { LARGE = 5 << 20 };
  ob_stream *theirs = stream_on(other);
  char *a = allocate(device, OB_MEMORY_DEVICE, LARGE), *b = allocate(device, OB_MEMORY_DEVICE, LARGE);
  char *far = allocate(other, OB_MEMORY_DEVICE, LARGE);
  fill_there(stream, a, LARGE, 1);
  OK(ob_copy(stream, OB_ON_DEVICE, far, a, LARGE));
  OK(ob_copy(stream, OB_ON_DEVICE, b, far, LARGE));
  MUST(holds_there(stream, b, LARGE, 1) && holds_there(theirs, far, LARGE, 1));
  OK(ob_copy(stream, OB_TO_HOST, NULL, NULL, 0));

  /* Five rows of 3 bytes go up 7 apart, move to 4 apart, and come down among a fill's bytes. */
  u8 rows[15], back[25];
  fill(rows, sizeof rows, 2);
  OK(ob_fill(stream, b, "abcde", 5, 25));
  OK(ob_copy_rows(stream, OB_TO_DEVICE, a, 7, rows, 3, 3, 5));
  OK(ob_copy_rows(stream, OB_ON_DEVICE, b, 4, a, 7, 3, 5));
  download(stream, back, b, sizeof back);
  for (int i = 0; i < 25; i++) MUST(back[i] == (i < 20 && i % 4 < 3 ? rows[i / 4 * 3 + i % 4] : "abcde"[i % 5]));
  OK(ob_copy_rows(stream, OB_TO_HOST, back, 3, b, 4, 3, 5));
  OK(ob_stream_wait(stream));
  MUST(holds(back, 15, 2));
  OK(ob_free(a) || ob_free(b) || ob_free(far) || ob_stream_destroy(theirs));
}

static void pins(void) {
  static _Alignas(4096) char here[3 * LEN];
  ob_context *context;
  void *from, *to;
  OK(ob_context_create((ob_device *[]){device, other, device}, 3, &context));
  OK(ob_pin(context, here, 2 * LEN) || ob_pin(context, here + 8, 8));
  OK(ob_pinned_address(context, device, here, &from) || ob_pinned_address(context, device, here + LEN, &to));
  fill(here, LEN, 3);
  close_gate(stream, &gate);
  scale(stream, to, from, WORDS, 1);
  open_later(&gate);
  OK(ob_context_wait(context));
  MUST(holds(here + LEN, LEN, 3));

  fill(here, LEN, 4);
  close_gate(stream, &gate);
  scale(stream, to, from, WORDS, 1);
  open_later(&gate);
  OK(ob_unpin(context, here + 8));
  MUST(holds(here + LEN, LEN, 4));
  FAILS(BAD_ARGUMENT, "partly overlap", ob_pin(context, here + LEN, 2 * LEN));
  OK(ob_context_destroy(context) || ob_context_create(&device, 1, &context));
  OK(ob_pin(context, here + LEN, 2 * LEN) || ob_context_destroy(context));
}

static void events(void) {
  ob_stream *second = stream_on(device);
  void *a = allocate(device, OB_MEMORY_DEVICE, LEN), *b = allocate(device, OB_MEMORY_DEVICE, LEN);
  void *c = allocate(device, OB_MEMORY_PINNED, LEN);
  uint64_t nanoseconds;
  bool done = true;
  fill_there(stream, a, LEN, 5);
  ob_event *start = event_on(stream, OB_EVENT_TIMED);
  OK(ob_event_wait(start));
  close_gate(stream, &gate);
  scale(stream, b, a, WORDS, 1);
  ob_event *end = event_on(stream, OB_EVENT_TIMED), *plain = event_on(stream, 0);
  OK(ob_stream_follow(second, plain) || ob_event_destroy(plain));
  OK(ob_copy(second, OB_TO_HOST, c, b, LEN));
  usleep(10000);
  MUST(!ob_event_query(end, &done) && !done && !ob_stream_query(second, &done) && !done);
  gate.open = true;
  OK(ob_stream_destroy(second));
  MUST(holds(c, LEN, 5));
  OK(ob_event_elapsed(start, end, &nanoseconds));
  MUST(nanoseconds >= 9000000 && !ob_event_query(end, &done) && done);
  do OK(ob_stream_query(stream, &done));
  while (!done);
  OK(ob_event_destroy(start) || ob_event_destroy(end) || ob_free(a) || ob_free(b) || ob_free(c));
}

static void frees_wait_for_streams(bool is_ordered) {
  void *source = allocate(device, OB_MEMORY_DEVICE, LEN), *copy = allocate(device, OB_MEMORY_DEVICE, LEN), *later[9];
  fill_there(stream, source, LEN, 6);
  close_gate(stream, &gate);
  scale(stream, copy, source, WORDS, 1);
  OK(is_ordered ? ob_free_async(stream, source) : ob_free(source));
  for (int i = 0; i < 8; i++) MUST((later[i] = allocate(device, OB_MEMORY_DEVICE, LEN)) != source);
  OK(ob_allocate_async(stream, LEN, 0, &later[8]));
  /* The checker keeps freed memory in quarantine. */
  if (!getenv("OUTBOARD_CHECK")) MUST((later[8] == source) == is_ordered);
  gate.open = true;
  OK(ob_fill(stream, later[8], "", 1, LEN));
  MUST(holds_there(stream, copy, LEN, 6));
  for (int i = 0; i < 9; i++) OK(ob_free(later[i]));
  OK(ob_free(copy));
}

static void programs(const char *suffix) {
  ob_program *loaded = load(suffix);
  unsigned counts[3], started;
  void *address;
  size_t size;
  OK(ob_program_variable(loaded, "counts", &address, &size));
  MUST(size == sizeof counts && kernel_of(loaded, "count") == kernel_of(loaded, "count"));
  OK(ob_launch(stream, kernel_of(loaded, "count"), &one_thread, NULL, 0));
  download(stream, counts, address, size);
  download(stream, &started, variable_of(loaded, "started"), sizeof started);
  MUST(counts[0] == 11 && counts[2] == 30 && started == 42);

  char a = 1;
  short b = 20;
  float c = 300;
  double d = 4000, *sum = allocate(device, OB_MEMORY_PINNED, 2 * sizeof *sum), *second = sum + 1;
  int e = 50000;
  struct { int x, y, z; } triple = {20, 300, 4000};
  struct { double x, y; } pair = {50000, 600000};
  ob_argument mixed[] = {OB_ARGUMENT(a), OB_ARGUMENT(b), OB_ARGUMENT(c), OB_ARGUMENT(d), OB_ARGUMENT(sum), OB_ARGUMENT(e)};
  ob_argument wide[] = {OB_ARGUMENT(a), OB_ARGUMENT(triple), OB_ARGUMENT(pair), OB_ARGUMENT(second)};
  OK(ob_launch(stream, kernel_of(loaded, "mixed"), &one_thread, mixed, COUNT(mixed)));
  OK(ob_launch(stream, kernel_of(loaded, "wide"), &one_thread, wide, COUNT(wide)));
  a = 0;
  uint32_t threads = 0;
  OK(ob_kernel_best_block(kernel_of(loaded, "scale"), 0, &threads));
  MUST(threads >= info_of(device).warp_size && threads <= info_of(device).max_block_threads);
  OK(ob_program_unload(loaded));
  MUST(sum[0] == 54321 && sum[1] == 654321);
  OK(ob_free(sum));
}

static void shapes_and_native_streams(void) {
  unsigned *values = allocate(device, OB_MEMORY_PINNED, 6 * sizeof *values);
  size_t count = 6;
  ob_argument arguments[] = {OB_ARGUMENT(values), OB_ARGUMENT(count)};
  OK(ob_launch(stream, kernel_of(program, "shape"), &(ob_shape){{2, 3, 4}, {5, 6, 7}, 0}, arguments, 1));
  OK(ob_launch(stream, kernel_of(program, "reverse"), &(ob_shape){{1, 1, 1}, {32, 1, 1}, 24}, arguments, 2));
  OK(ob_stream_wait(stream));
  for (int i = 0; i < 6; i++) MUST(values[i] == 7u - i);

  /* Events and waits cover the work that the program gives through the vendor's handle. */
  int (*launch_host)(void *, void (*)(void *), void *) = dlsym(dlopen("libcuda.so.1", RTLD_LAZY), "cuLaunchHostFunc");
  ob_stream *exposed = stream_on(device);
  void *native;
  bool done = true;
  OK(ob_stream_native(exposed, &native));
  gate.open = false;
  MUST(!launch_host(native, stand_at, &gate));
  ob_event *event = event_on(exposed, 0);
  MUST(!ob_event_query(event, &done) && !done);
  open_later(&gate);
  OK(ob_stream_destroy(exposed));
  MUST(gate.open);
  OK(ob_event_wait(event) || ob_event_destroy(event) || ob_free(values));
}

int main(void) {
  MUST(!*ob_last_error());
  start();
  devices();
  heap();
  copies();
  pins();
  events();
  frees_wait_for_streams(false);
  frees_wait_for_streams(true);
  programs(".image");
  if (on_gpu) shapes_and_native_streams();
  else programs(".bc");
  OK(ob_stream_destroy(stream) || ob_program_unload(program));
  return 0;
}
