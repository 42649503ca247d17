/* The contexts of LLVM's main branch. No release's header or library has them, so they are looked up. */
// needs: 22
// flags: -I/usr/lib/llvm-22/include -lLLVMOffload
// kernels: ol_kernels.lib.c
// run: OUTBOARD_DRIVERS=cuda,cpu
// own
#include "ol.h"
#include <dlfcn.h>

#define HERE &(ol_code_location_t){"f", "solver.c", 12, 1}
enum { NUM_DEVICES, DEVICES, PLATFORM };
typedef ol_context_handle_t Context;

int main(void) {
  ol_result_t (*create)(size_t, ol_device_handle_t *, Context *) = dlsym(NULL, "olCreateContext");
  ol_result_t (*destroy)(Context) = dlsym(NULL, "olDestroyContext");
  ol_result_t (*olGetContextInfo)(Context, int, size_t, void *) = dlsym(NULL, "olGetContextInfo");
  ol_result_t (*size_of)(Context, int, size_t *) = dlsym(NULL, "olGetContextInfoSize");
  ol_result_t (*queue_in)(Context, ol_device_handle_t, ol_queue_handle_t *) = dlsym(NULL, "olCreateQueue");
  ol_result_t (*located_queue_in)(Context, ol_device_handle_t, ol_queue_handle_t *, ol_code_location_t *) =
      dlsym(NULL, "olCreateQueueWithCodeLoc");
  Context all, one;
  ol_device_handle_t members[COUNT(devices)];
  ol_queue_handle_t queue, refused = NULL;
  size_t size;
  start();
  OK(create(device_count, devices, &all));
  OK(create(2, (ol_device_handle_t[]){device, device}, &one));
  MUST(INFO(Context, size_t, all, NUM_DEVICES) == device_count && INFO(Context, size_t, one, NUM_DEVICES) == 1);
  OK(size_of(all, DEVICES, &size));
  OK(olGetContextInfo(all, DEVICES, size, members));
  MUST(size == device_count * sizeof device && !memcmp(members, devices, size));
  MUST(INFO(Context, void *, all, PLATFORM) == INFO(Device, void *, device, OL_DEVICE_INFO_PLATFORM));

  for (unsigned i = 0; i < device_count; i++) {
    char *there = allocate(devices[i], OL_ALLOC_TYPE_DEVICE, 100), here[100];
    OK(i % 2 ? located_queue_in(all, devices[i], &queue, HERE) : queue_in(all, devices[i], &queue));
    MUST(INFO(Queue, ol_device_handle_t, queue, OL_QUEUE_INFO_DEVICE) == devices[i]);
    fill(here, sizeof here, i);
    OK(olMemcpy(queue, there, devices[i], here, host, sizeof here));
    OK(olSyncQueue(queue));
    MUST(holds_there(devices[i], there, sizeof here, i));
    OK(olMemFree(there));
  }

  FAILS(INVALID_SIZE, "DevicesCount", create(0, devices, &all));
  FAILS(INVALID_NULL_POINTER, "Devices", create(1, NULL, &all));
  FAILS(INVALID_NULL_POINTER, "Context", create(1, devices, NULL));
  FAILS(INVALID_DEVICE, "host device", create(2, (ol_device_handle_t[]){device, host}, &all));
  FAILS(INVALID_ENUMERATION, "no property 3", size_of(all, 3, &size));
  if (device_count > 1) FAILS(INVALID_DEVICE, "at solver.c:12: CPU-1 is not in", located_queue_in(one, devices[1], &refused, HERE));
  FAILS(INVALID_NULL_HANDLE, "context", queue_in(NULL, device, &refused));
  FAILS(INVALID_NULL_HANDLE, "at solver.c:12: the device", located_queue_in(one, NULL, &refused, HERE));
  FAILS(INVALID_NULL_HANDLE, "olCreateQueue: the device", located_queue_in(NULL, NULL, &refused, HERE));
  FAILS(INVALID_NULL_POINTER, "Queue", queue_in(one, device, NULL));
  OK(destroy(all));
  FAILS(INVALID_ARGUMENT, "no live context", destroy(all));
  FAILS(INVALID_ARGUMENT, "no live context", located_queue_in(all, device, &refused, HERE));
  MUST(!refused);
  OK(olSyncQueue(queue));
  OK(olShutDown());
  start();
  FAILS(INVALID_ARGUMENT, "no live context", destroy(one));
  return 0;
}
