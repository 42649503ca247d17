/* A child can use outboard.h only if it is forked before the first call. Exit handlers can use it, and an
   exit does not wait for a stream that is stuck. */
// needs: 22
// links
// kernels: ol_kernels.lib.c
// run: handler
// says: worked at exit
// run: stuck
// unchecked
#include "capi.h"
#include "children.h"
#include <sys/mman.h>

static Gate gate;

static void work(void) {
  void *from = allocate(device, OB_MEMORY_DEVICE, 64), *to = allocate(device, OB_MEMORY_DEVICE, 64);
  fill_there(stream, from, 64, 1);
  scale(stream, to, from, 16, 1);
  MUST(holds_there(stream, to, 64, 1));
  OK(ob_free(from) || ob_free(to));
}

static void at_exit(void) {
  work();
  FAILS(BAD_ARGUMENT, "is null", ob_free(NULL));
  puts("worked at exit");
}

int main(int argc, char **argv) {
  bool is_stuck = !strcmp(argv[1], "stuck");
  unsigned *farewell = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  pid_t child = fork();
  if (child) {
    MUST(status_within(child, 60) == 0);
    CHECK(is_stuck || *farewell == 11, "the destructor left %u", *farewell);
    return 0;
  }

  if (!is_stuck) atexit(at_exit);
  start();
  work();
  if (!(child = fork())) {
    size_t count;
    FAILS(FORKED, "fork earlier", ob_device_count(&count));
    FAILS(FORKED, "fork earlier", ob_stream_wait(stream));
    _exit(0);
  }
  MUST(status_within(child, 20) == 0);

  /* What NVIDIA's driver does at exit about a callback that never returns is its own affair. */
  if (is_stuck) {
    if (!on_gpu) close_gate(stream, &gate);
    return 0;
  }
  ob_context *context;
  void *seen_at;
  OK(ob_context_create(&device, 1, &context) || ob_pin(context, farewell, 4096));
  OK(ob_pinned_address(context, device, farewell, &seen_at));
  OK(ob_copy(stream, OB_TO_DEVICE, variable_of(program, "farewell"), &seen_at, sizeof seen_at));
  OK(ob_launch(stream, kernel_of(program, "count"), &one_thread, NULL, 0) || ob_stream_wait(stream));
  return 0;
}
