/* Every bad handle, pointer, size and constant is an error with a text, and changes nothing. */
// needs: 22
// links
// kernels: ol_kernels.lib.c
// mistaken
#include "capi.h"
#include <sys/mman.h>

enum { LEN = 400 };
/* What the calls give. No refused call may write to it. */
static union { void *pointer; size_t size; char bytes[200]; } out;
static char here[LEN];
static ob_context *context;
static ob_event *event;
static ob_kernel *kernel;
static char *there;
#define OUT ((void *)&out)
#define BAD(text, call) FAILS(BAD_ARGUMENT, text, call)

static void nothing(void *data) {}

/* Gives `bad` to each parameter that is a handle. */
static void refused_as_handle(void *bad, const char *why) {
#define NO(call) FAILS(BAD_HANDLE, why, call)
  NO(ob_device_describe(bad, OUT, sizeof(ob_device_info)));
  NO(ob_context_create((ob_device *[]){device, bad}, 2, OUT));
  NO(ob_context_destroy(bad));
  NO(ob_context_wait(bad));
  NO(ob_pin(bad, here, LEN));
  NO(ob_unpin(bad, here));
  NO(ob_pinned_address(bad, device, here, OUT));
  NO(ob_pinned_address(context, bad, here, OUT));
  NO(ob_allocate(bad, OB_MEMORY_DEVICE, LEN, 0, OUT));
  NO(ob_allocate_async(bad, LEN, 0, OUT));
  NO(ob_free_async(bad, there));
  NO(ob_heap_describe(bad, OB_MEMORY_DEVICE, OUT, sizeof(ob_heap_stats)));
  NO(ob_heap_trim(bad));
  NO(ob_stream_create(bad, OUT));
  NO(ob_stream_destroy(bad));
  NO(ob_stream_wait(bad));
  NO(ob_stream_query(bad, OUT));
  NO(ob_stream_call(bad, nothing, NULL));
  NO(ob_stream_native(bad, OUT));
  NO(ob_stream_follow(bad, event));
  NO(ob_stream_follow(stream, bad));
  NO(ob_event_record(bad, 0, OUT));
  NO(ob_event_destroy(bad));
  NO(ob_event_wait(bad));
  NO(ob_event_query(bad, OUT));
  NO(ob_event_elapsed(bad, event, OUT));
  NO(ob_event_elapsed(event, bad, OUT));
  NO(ob_copy(bad, OB_TO_DEVICE, there, here, LEN));
  NO(ob_copy_rows(bad, OB_TO_DEVICE, there, 4, here, 4, 4, 4));
  NO(ob_fill(bad, there, here, 1, LEN));
  NO(ob_prefetch(bad, OB_TO_DEVICE, there, LEN));
  NO(ob_program_load(bad, here, LEN, OUT));
  NO(ob_program_unload(bad));
  NO(ob_program_kernel(bad, "count", OUT));
  NO(ob_program_variable(bad, "counts", OUT, OUT));
  NO(ob_launch(bad, kernel, &one_thread, NULL, 0));
  NO(ob_launch(stream, bad, &one_thread, NULL, 0));
  NO(ob_kernel_best_block(bad, 0, OUT));
}

static void handles(void) {
  ob_context *old_context;
  OK(ob_context_create(&device, 1, &old_context));
  ob_stream *old_stream = stream_on(device);
  ob_event *old_event = event_on(old_stream, 0);
  ob_program *old_program = load(".image");
  ob_kernel *old_kernel = kernel_of(old_program, "count");
  OK(ob_context_destroy(old_context) || ob_stream_destroy(old_stream) || ob_event_destroy(old_event) || ob_program_unload(old_program));
  void *bad[] = {old_context, old_stream, old_event, old_program, old_kernel, here, there, (void *)1, (void *)-1, (char *)stream + 1};
  for (size_t i = 0; i < COUNT(bad); i++) refused_as_handle(bad[i], "is no live");
  refused_as_handle(NULL, "is null");
  FAILS(BAD_HANDLE, "no live stream", ob_stream_wait((void *)event));
  FAILS(BAD_HANDLE, "no live event", ob_event_destroy((void *)stream));
  FAILS(BAD_HANDLE, "no live device", ob_heap_trim((void *)context));
  FAILS(BAD_HANDLE, "no live program", ob_program_unload((void *)kernel));
}

/* Gives `bad` to each parameter that points to something wider than a byte. */
static void refused_as_pointer(void *bad, const char *why) {
  BAD(why, ob_device_count(bad));
  BAD(why, ob_device_get(0, bad));
  BAD(why, ob_device_find(info_of(device).uid, bad));
  BAD(why, ob_device_describe(device, bad, sizeof(ob_device_info)));
  BAD(why, ob_context_create(bad, 1, OUT));
  BAD(why, ob_context_create(&device, 1, bad));
  BAD(why, ob_pinned_address(context, device, here, bad));
  BAD(why, ob_allocate(device, OB_MEMORY_DEVICE, LEN, 0, bad));
  BAD(why, ob_allocate_async(stream, LEN, 0, bad));
  BAD(why, ob_memory_find(there, bad, sizeof(ob_memory_info)));
  BAD(why, ob_heap_describe(device, OB_MEMORY_DEVICE, bad, sizeof(ob_heap_stats)));
  BAD(why, ob_stream_create(device, bad));
  BAD(why, ob_stream_native(stream, bad));
  BAD(why, ob_event_record(stream, 0, bad));
  BAD(why, ob_event_elapsed(event, event, bad));
  BAD(why, ob_program_load(device, here, LEN, bad));
  BAD(why, ob_program_kernel(program, "count", bad));
  BAD(why, ob_program_variable(program, "counts", bad, OUT));
  BAD(why, ob_program_variable(program, "counts", OUT, bad));
  BAD(why, ob_launch(stream, kernel, bad, NULL, 0));
  BAD(why, ob_launch(stream, kernel, &one_thread, bad, 1));
  BAD(why, ob_kernel_best_block(kernel, 0, bad));
}

static void pointers(void) {
  refused_as_pointer(NULL, "is null");
  refused_as_pointer(out.bytes + 1, "not aligned");
  BAD("`uid` is null", ob_device_find(NULL, OUT));
  BAD("`host` is null", ob_pin(context, NULL, LEN));
  BAD("`host` is null", ob_unpin(context, NULL));
  BAD("`host` is null", ob_pinned_address(context, device, NULL, OUT));
  BAD("`memory` is null", ob_free(NULL));
  BAD("`memory` is null", ob_free_async(stream, NULL));
  BAD("`address` is null", ob_memory_find(NULL, OUT, sizeof(ob_memory_info)));
  BAD("`done` is null", ob_stream_query(stream, NULL));
  BAD("`done` is null", ob_event_query(event, NULL));
  BAD("`function` is null", ob_stream_call(stream, NULL, NULL));
  BAD("`to` is null", ob_copy(stream, OB_TO_HOST, NULL, there, LEN));
  BAD("`from` is null", ob_copy(stream, OB_TO_HOST, here, NULL, LEN));
  BAD("`to` is null", ob_fill(stream, NULL, here, 1, LEN));
  BAD("`pattern` is null", ob_fill(stream, there, NULL, 1, LEN));
  BAD("`memory` is null", ob_prefetch(stream, OB_TO_HOST, NULL, LEN));
  BAD("`image` is null", ob_program_load(device, NULL, LEN, OUT));
  BAD("`name` is null", ob_program_kernel(program, NULL, OUT));
  BAD("`name` is null", ob_program_variable(program, NULL, OUT, OUT));
}

static void constants_and_sizes(void) {
  BAD("no kind 3", ob_allocate(device, 3, LEN, 0, OUT));
  BAD("no kind 3", ob_heap_describe(device, 3, OUT, sizeof(ob_heap_stats)));
  BAD("no direction 3", ob_copy(stream, 3, there, here, LEN));
  BAD("no direction 2", ob_prefetch(stream, OB_ON_DEVICE, there, LEN));
  BAD("no flags 0x2", ob_event_record(stream, 2, OUT));
  BAD("`size` is 0", ob_allocate(device, OB_MEMORY_DEVICE, 0, 0, OUT));
  BAD("not a power of two", ob_allocate_async(stream, LEN, 24, OUT));
  BAD("impossible", ob_allocate(device, OB_MEMORY_DEVICE, SIZE_MAX, 0, OUT));
  FAILS(OUT_OF_MEMORY, "out of device memory", ob_allocate(device, OB_MEMORY_DEVICE, 1ull << 50, 0, OUT));
  BAD("`size` is 8", ob_device_describe(device, OUT, 8));
  BAD("`size` is", ob_memory_find(there, OUT, SIZE_MAX));
  BAD("`count` is 0", ob_context_create(&device, 0, OUT));
  BAD("cannot have", ob_context_create(&device, SIZE_MAX, OUT));
  BAD("cannot have", ob_program_load(device, here, SIZE_MAX, OUT));
  BAD("cannot fill", ob_fill(stream, there, here, 0, LEN));
  BAD("cannot fill", ob_fill(stream, there, here, 3, LEN));
  BAD("impossible", ob_pin(context, here, 0));
  BAD("impossible", ob_copy(stream, OB_TO_DEVICE, there, here, SIZE_MAX));
  BAD("rows overlap", ob_copy_rows(stream, OB_TO_DEVICE, there, 3, here, 4, 4, 2));
  BAD("bad shape", ob_copy_rows(stream, OB_TO_DEVICE, there, SIZE_MAX, here, 4, 4, 3));
  FAILS(NOT_FOUND, "there is no device 1000", ob_device_get(1000, OUT));
  FAILS(NOT_FOUND, "no device has the UID", ob_device_find("none", OUT));
}

static void memory(void) {
  ob_stream *theirs = stream_on(other);
  char *freed = allocate(device, OB_MEMORY_DEVICE, LEN), *counts = variable_of(program, "counts");
  OK(ob_free(freed));
  BAD("freed already", ob_free(freed));
  BAD("freed already", ob_free_async(stream, freed));
  BAD("freed already", ob_copy(stream, OB_TO_HOST, here, freed, LEN));
  BAD("not allocated", ob_free(here));
  BAD("not its start", ob_free(there + 1));
  BAD("not from this device", ob_free_async(theirs, there));
  BAD("leave the allocation", ob_copy(stream, OB_TO_DEVICE, there + 1, here, LEN));
  BAD("leave the allocation", ob_copy_rows(stream, OB_TO_DEVICE, there, LEN, here, 4, 4, 2));
  BAD("leave the allocation", ob_fill(stream, there, here, 1, LEN + 1));
  BAD("leave a variable of 12 bytes", ob_copy(stream, OB_TO_DEVICE, counts + 4, here, 12));
  BAD("not of the host", ob_copy(stream, OB_TO_HOST, there, here, LEN));
  BAD("not of the host", ob_copy(stream, OB_TO_DEVICE, there, counts, 4));
  BAD("`from` is memory of", ob_copy(theirs, OB_TO_HOST, here, there, LEN));
  BAD("overlap", ob_copy(stream, OB_ON_DEVICE, there + 4, there, 8));
  BAD("not of the host", ob_pin(context, there, LEN));
  BAD("no pin of this context", ob_unpin(context, here));
  BAD("no pin of this context", ob_pinned_address(context, device, here, OUT));
  BAD("not in the context", ob_pinned_address(context, other, here, OUT));
  BAD("bytes of memory there", ob_pin(context, (void *)4096, LEN));
  BAD("bytes of memory there", ob_copy(theirs, OB_TO_DEVICE, (void *)4096, here, LEN));
  BAD("bytes of memory there", ob_fill(theirs, (void *)-8192, here, 1, LEN));
  FAILS(UNSUPPORTED, "no vendor's handle", ob_stream_native(theirs, OUT));
  BAD("OB_EVENT_TIMED", ob_event_elapsed(event, event_on(stream, 0), OUT));
  BAD("the events are on", ob_event_elapsed(event, event_on(theirs, OB_EVENT_TIMED), OUT));
  BAD("count is on", ob_launch(theirs, kernel, &one_thread, NULL, 0));
}

static void code(void) {
  ob_kernel *scales = kernel_of(program, "scale");
  size_t none = 0;
  ob_argument arguments[] = {OB_ARGUMENT(there), OB_ARGUMENT(there), OB_ARGUMENT(none), OB_ARGUMENT(none)};
  FAILS(BAD_IMAGE, "", ob_program_load(device, here, 0, OUT));
  FAILS(BAD_IMAGE, "", ob_program_load(device, "\177ELF and nothing more", 21, OUT));
  FAILS(NOT_FOUND, "no kernel \"absent\"", ob_program_kernel(program, "absent", OUT));
  FAILS(NOT_FOUND, "no variable \"absent\"", ob_program_variable(program, "absent", OUT, OUT));
  FAILS(NOT_FOUND, "no kernel \"counts\"", ob_program_kernel(program, "counts", OUT));
  BAD("a dimension of 0", ob_launch(stream, kernel, &(ob_shape){{1, 1, 0}, {1, 1, 1}, 0}, NULL, 0));
  BAD("bytes of dynamic shared memory", ob_launch(stream, kernel, &(ob_shape){{1, 1, 1}, {1, 1, 1}, -1}, NULL, 0));
  BAD("cannot run with", ob_kernel_best_block(kernel, -1, OUT));
#define LAST(text, ...) arguments[3] = (ob_argument){__VA_ARGS__}; BAD(text, ob_launch(stream, scales, &one_thread, arguments, 4))
  LAST("kernel scale: argument 3 is null", NULL, 8, 8);
  LAST("cannot have 0 bytes", &none, 0, 8);
  LAST("cannot have", &none, SIZE_MAX, 8);
  LAST("an alignment of 0", &none, 8, 0);
  LAST("an alignment of 128", &none, 8, 128);
  if (on_gpu) {
    LAST("its parameters take 32 bytes, and the arguments take 28", &none, 4, 4);
    BAD("it takes 4 arguments, and was given 3", ob_launch(stream, scales, &one_thread, arguments, 3));
  }
}

static void call_back(void *called) {
  FAILS(IN_CALLBACK, "must not call Outboard", ob_stream_wait(stream));
  *(bool *)called = true;
}

static void *fail_elsewhere(void *unused) {
  MUST(!*ob_last_error());
  BAD("`count` is null", ob_device_count(NULL));
  return NULL;
}

int main(void) {
  start();
  OK(ob_context_create(&device, 1, &context));
  event = event_on(stream, OB_EVENT_TIMED), kernel = kernel_of(program, "count");
  there = allocate(device, OB_MEMORY_DEVICE, LEN);
  fill_there(stream, there, LEN, 1);
  fill(&out, sizeof out, 2), fill(here, LEN, 3);
  handles();
  pointers();
  constants_and_sizes();
  memory();
  code();
  bool called = false;
  OK(ob_stream_call(stream, call_back, &called) || ob_stream_wait(stream));

  /* The last error is the thread's own, and outlives a call that succeeds. */
  pthread_t thread;
  unsigned launches;
  BAD("`memory` is null", ob_free(NULL));
  MUST(!pthread_create(&thread, NULL, fail_elsewhere, NULL) && !pthread_join(thread, NULL));
  download(stream, &launches, variable_of(program, "counts"), sizeof launches);
  MUST(!strcmp(ob_last_error(), "ob_free: `memory` is null"));
  MUST(called && launches == 10 && holds(&out, sizeof out, 2) && holds(here, LEN, 3) && holds_there(stream, there, LEN, 1));
  return 0;
}
