/* The last olShutDown finishes the work and releases everything, also in an exit handler, and the
   library then starts again. */
// needs: 22
// flags: -I/usr/lib/llvm-22/include -lLLVMOffload
// kernels: ol_kernels.lib.c
// run: OUTBOARD_DRIVERS=cuda,cpu OUTBOARD_CPU_MEMORY=64M CUDA_CACHE_DISABLE=1
// says: shut down at exit
#include "ol.h"

enum { LEN = 40 << 20 };
static _Alignas(4096) unsigned here[2048];
static Gate gate;

static bool shut_down_inside(ol_device_handle_t unused, void *data) {
  OK(olShutDown());
  return false;
}

/* Registered before the driver starts, so it runs after the driver's own handlers. */
static void at_exit(void) {
  void *there = allocate(device, OL_ALLOC_TYPE_DEVICE, 64);
  fill_there(device, there, 64, 1);
  MUST(holds_there(device, there, 64, 1));
  /* PTX and a new context both need NVIDIA's compiler, which has shut down. */
  Image image = read_image(".image");
  ol_program_handle_t program;
  ol_result_t loaded = olCreateProgram(device, image.bytes, image.len, &program);
  MUST(on_gpu ? loaded && strstr(loaded->Details, "the program is exiting") : !loaded);
  OK(olShutDown());
  start();
  if (on_gpu) FAILS(UNKNOWN, "the program is exiting", olMemAlloc(device, OL_ALLOC_TYPE_DEVICE, 64, &there));
  else allocate(device, OL_ALLOC_TYPE_DEVICE, 64);
  OK(olShutDown());
  puts("shut down at exit");
}

int main(void) {
  ol_queue_handle_t queue = NULL;
  void *there = NULL, *pinned;
  size_t size;
  atexit(at_exit);
  for (unsigned round = 0; round < 2; round++) {
    start();
    if (round) {
      FAILS(INVALID_QUEUE, "no live queue", olSyncQueue(queue));
      FAILS(NOT_FOUND, "", olGetMemInfoSize(there, OL_MEM_INFO_SIZE, &size));
    }
    /* Neither would work again if the first round's were left: there is no room, and the ranges overlap. */
    there = allocate(device, OL_ALLOC_TYPE_DEVICE, LEN);
    OK(olMemRegister(device, here + 512 * round, 4096, 0, &pinned));

    /* The second round compiles bitcode. */
    ol_program_handle_t program = load(device, round ? ".bc" : ".image");
    void *farewell = address_of(program, "farewell");
    void *started = address_of(program, "started");
    ol_symbol_handle_t count = symbol_of(program, "count", KERNEL);
    OK(olMemcpy(NULL, farewell, device, &pinned, host, sizeof pinned));
    queue = queue_on(device);
    close_gate(queue, &gate);
    open_later(&gate);
    OK(olLaunchKernel(queue, device, count, NULL, 0, &one_thread));
    OK(olMemcpy(queue, &here[512 * round + 1], host, started, device, 4));
    event_on(queue);
    OK(olMemFree(allocate(device, OL_ALLOC_TYPE_DEVICE, 64)));

    OK(olInit());
    OK(olIterateDevices(shut_down_inside, NULL));
    OK(olGetMemInfoSize(there, OL_MEM_INFO_SIZE, &size));
    OK(olIterateDevices(shut_down_inside, NULL));
    CHECK(here[512 * round] == 11, "the destructor saw %u", here[512 * round]);
    CHECK(here[512 * round + 1] == 42, "the constructors left %u", here[512 * round + 1]);
    FAILS(UNINITIALIZED, "olInit", olSyncQueue(queue));
  }
  start();
  allocate(device, OL_ALLOC_TYPE_DEVICE, 64);
  return 0;
}
