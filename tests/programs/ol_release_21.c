/* liboffload 21's own signatures and numbers. It has too few calls for the other liboffload programs. */
// needs: ol21
// flags: -lLLVMOffload
// kernels: ol_kernels.lib.c
// run: OUTBOARD_DRIVERS=cuda,cpu
// check: OUTBOARD_DRIVERS=cuda,cpu
// never: error:
#include "ol_results.h"

#define HERE &(ol_code_location_t){"f", "solver.c", 12, 1}
enum { COUNTED = 1 << 18 };
static ol_device_handle_t host, device;

static bool note_device(ol_device_handle_t found, void *unused) {
  ol_platform_handle_t platform = INFO(Device, ol_platform_handle_t, found, OL_DEVICE_INFO_PLATFORM);
  if (INFO(Platform, ol_platform_backend_t, platform, OL_PLATFORM_INFO_BACKEND) == OL_PLATFORM_BACKEND_HOST) host = found;
  else if (!device) device = found;
  return true;
}

static void properties(bool on_gpu) {
  char text[256];
  size_t size;
  MUST(INFO(Device, ol_device_type_t, host, OL_DEVICE_INFO_TYPE) == OL_DEVICE_TYPE_HOST);
  OK(olGetDeviceInfo(device, OL_DEVICE_INFO_VENDOR, sizeof text, text));
  CHECK(!strcmp(text, on_gpu ? "NVIDIA" : "Outboard"), "the vendor is %s", text);
  OK(olGetDeviceInfo(device, OL_DEVICE_INFO_DRIVER_VERSION, sizeof text, text));
  CHECK(strspn(text, "0123456789.") == strlen(text) && *text, "the driver's version is %s", text);
  OK(olGetDeviceInfoSize(device, OL_DEVICE_INFO_MAX_WORK_GROUP_SIZE, &size));
  MUST(size == sizeof(ol_dimensions_t));
  MUST(INFO(Device, ol_dimensions_t, device, OL_DEVICE_INFO_MAX_WORK_GROUP_SIZE).z == (on_gpu ? 64 : 1));
  FAILS(INVALID_ENUMERATION, "no property 6", olGetDeviceInfoSize(device, OL_DEVICE_INFO_LAST, &size));
}

int main(void) {
  static unsigned here[COUNTED], back[COUNTED];
  watchdog();
  FAILS(UNINITIALIZED, "olMemcpy: ", olMemcpy(NULL, back, NULL, here, NULL, 4, NULL));
  OK(olInitWithCodeLoc(HERE));
  OK(olIterateDevices(note_device, NULL));
  MUST(host && device);
  bool on_gpu = INFO(Device, ol_device_type_t, device, OL_DEVICE_INFO_TYPE) == OL_DEVICE_TYPE_GPU;
  properties(on_gpu);

  Image image = read_image(".image");
  ol_program_handle_t program;
  ol_symbol_handle_t scale;
  ol_queue_handle_t queue;
  ol_event_handle_t events[4] = {NULL};
  void *there;
  size_t size;
  OK(olCreateProgram(device, image.bytes, image.len, &program));
  OK(olGetSymbol(program, "scale", OL_SYMBOL_KIND_KERNEL, &scale));
  OK(olCreateQueue(device, &queue));
  OK(olMemAlloc(device, OL_ALLOC_TYPE_DEVICE, sizeof here, &there));
  struct { void *to, *from; size_t count, factor; } triple = {there, there, COUNTED, 3};
  ol_kernel_launch_size_args_t shape = {1, {on_gpu ? 7 : 1, 1, 1}, {on_gpu ? 96 : 1, 1, 1}, 0};
  for (unsigned i = 0; i < COUNTED; i++) here[i] = i;

  OK(olMemcpy(queue, there, device, here, host, sizeof here, &events[0]));
  OK(olLaunchKernel(queue, device, scale, &triple, sizeof triple, &shape, &events[1]));
  OK(olLaunchKernelWithCodeLoc(queue, device, scale, &triple, sizeof triple, &shape, &events[2], HERE));
  OK(olMemcpyWithCodeLoc(queue, back, host, there, device, sizeof back, &events[3], HERE));
  OK(olWaitEvent(events[3]));
  for (unsigned i = 0; i < COUNTED; i++) CHECK(back[i] == 9 * i, "element %u is %u", i, back[i]);
  FAILS(INVALID_ENUMERATION, "no property", olGetEventInfoSize(events[0], OL_EVENT_INFO_LAST, &size));
  FAILS(INVALID_ENUMERATION, "no property", olGetQueueInfoSize(queue, OL_QUEUE_INFO_LAST, &size));
  for (size_t i = 0; i < COUNT(events); i++) {
    MUST(INFO(Event, ol_queue_handle_t, events[i], OL_EVENT_INFO_QUEUE) == queue);
    OK(olWaitEventWithCodeLoc(events[i], HERE));
    OK(olDestroyEvent(events[i]));
  }

  /* A refused call does no work, and leaves its event alone. */
  events[0] = NULL;
  FAILS(INVALID_ARGUMENT, "olMemcpy at solver.c:12: EventOut", olMemcpyWithCodeLoc(NULL, there, device, here, host, sizeof here, events, HERE));
  FAILS(INVALID_ARGUMENT, "olLaunchKernel at solver.c:12: EventOut", olLaunchKernelWithCodeLoc(NULL, device, scale, &triple, sizeof triple, &shape, events, HERE));
  FAILS(INVALID_NULL_POINTER, "LaunchSizeArgs", olLaunchKernel(queue, device, scale, &triple, sizeof triple, NULL, events));
  MUST(!events[0]);
  OK(olLaunchKernel(NULL, device, scale, &triple, sizeof triple, &shape, NULL));
  OK(olMemcpy(queue, back, host, there, device, sizeof back, NULL));
  OK(olWaitQueue(queue));
  for (unsigned i = 0; i < COUNTED; i++) CHECK(back[i] == 27 * i, "element %u is %u", i, back[i]);

  OK(olMemFree(there));
  OK(olDestroyQueue(queue));
  OK(olDestroyProgram(program));
  OK(olShutDown());
  return 0;
}
