/* The mock of NVIDIA's driver, counting the bytes that come through pinned memory. With MOCK_COHERENT
   its GPUs use the host's page tables, as Grace Hopper's does. A copy then returns before it has
   touched pageable memory, so a missing wait gives wrong data. */
#define cuDeviceGetAttribute usual_attribute
#define cuMemcpyHtoDAsync_v2 usual_upload
#define cuMemcpyDtoHAsync_v2 usual_download
#include "../gomp/libcuda.c"
#undef cuDeviceGetAttribute
#undef cuMemcpyHtoDAsync_v2
#undef cuMemcpyDtoHAsync_v2

size_t mock_pinned_bytes;

int cuDeviceGetAttribute(int *value, int attribute, int device) {
  enum { USES_HOST_PAGE_TABLES = 100 };
  if (attribute != USES_HOST_PAGE_TABLES) return usual_attribute(value, attribute, device);
  return *value = !!getenv("MOCK_COHERENT"), 0;
}

static int copy_row(void *to, const void *from, size_t len, int to_host, void *stream) {
  IN_CONTEXT;
  if (holding(to_host ? to : from, len, 1)) mock_pinned_bytes += len;
  if (!getenv("MOCK_COHERENT")) return copy(ROW, to_host, !to_host, stream);
  return holding(to_host ? from : to, len, 0) ? give(stream, ROW), 0 : INVALID;
}
int cuMemcpyHtoDAsync_v2(void *to, const void *from, size_t len, void *stream) { return copy_row(to, from, len, 0, stream); }
int cuMemcpyDtoHAsync_v2(void *to, const void *from, size_t len, void *stream) { return copy_row(to, from, len, 1, stream); }
