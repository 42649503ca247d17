/* A kernel's fault loses the device, and the error names the kernel. */
// needs: 22 gpu
// links
// kernels: ol_kernels.lib.c
// mistaken
#include "capi.h"

int main(void) {
  start();
  void *there = allocate(device, OB_MEMORY_DEVICE, 64);
  scale(stream, (void *)16, there, 16, 1);
  FAILS(DEVICE_LOST, "last kernel was scale", ob_stream_wait(stream));
  FAILS(DEVICE_LOST, "lost earlier", ob_allocate(device, OB_MEMORY_DEVICE, 64, 0, &there));
  FAILS(DEVICE_LOST, "illegal memory access", ob_stream_destroy(stream));
  FAILS(BAD_HANDLE, "no live stream", ob_stream_wait(stream));
  return 0;
}
