/* A device has CUDA's UUID, and an interop object has its handles and a stream that constructs wait for. */
// needs: -12 -13 -14
#include "../check.h"
#include "cuda.h"
enum { BYTES = 64 << 20 };

static void uid(void) {
  u8 uuid[16];
  char wanted[41] = "GPU", *end = wanted + 3;
  CU(cuDeviceGetUuid_v2, uuid, 0);
  for (int i = 0; i < 16; i++) end += sprintf(end, "%s%02x", i == 0 || (i >= 4 && i <= 10 && i % 2 == 0) ? "-" : "", uuid[i]);
  MUST(!strcmp(omp_get_uid_from_device(0), wanted) && omp_get_device_from_uid(wanted) == 0);
}

int main(void) {
  omp_interop_t plain, object;
  omp_interop_rc_t code;
  void *context;
  need_devices();
  uid();
  u8 *memory = omp_target_alloc(BYTES, 0);
#pragma omp interop init(target : plain) device(0)
#pragma omp interop init(prefer_type({fr("sycl"), attr("ompx_a")}, {fr("cuda_driver")}), targetsync : object) device(0)
  MUST(omp_get_interop_int(plain, omp_ipr_fr_id, &code) == omp_ifr_cuda && code == omp_irc_success);
  MUST(!omp_get_interop_ptr(plain, omp_ipr_targetsync, &code) && code == omp_irc_no_value);
  MUST(!strcmp(omp_get_interop_str(object, omp_ipr_fr_name, NULL), "cuda_driver"));
  CU(cuCtxGetCurrent, &context);
  MUST(omp_get_interop_ptr(object, omp_ipr_device_context, NULL) == context);

  void *stream = omp_get_interop_ptr(object, omp_ipr_targetsync, NULL);
  for (int value = 1; value <= 50; value++) CU(cuMemsetD8Async, memory, value, (size_t)BYTES, stream);
#pragma omp interop use(object)
  CU(cuStreamQuery, stream);
  CU(cuMemsetD8Async, memory, 77, (size_t)BYTES / 2, stream);
#pragma omp interop destroy(object, plain)
  int sum = 0;
#pragma omp target is_device_ptr(memory) map(from : sum) device(0)
  sum = ONE * (memory[0] + memory[BYTES - 1]);
  MUST(sum == 77 + 50 && object == omp_interop_none);
  omp_target_free(memory, 0);
  return 0;
}
