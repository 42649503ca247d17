/* The client in LLVM's own device runtime calls the host from whole warps, each lane with its own length. */
// needs: gpu 21+
#include "check.h"
enum { CALLS = 20000 };

#pragma omp begin declare target
#ifdef __NVPTX__
unsigned long long __llvm_omp_host_call(void *function, void *data, size_t len);
#else
/* It names its arguments, so that the region captures the same variables for the host as for the GPU. */
#define __llvm_omp_host_call(function, data, len) ((void)(function), (void)(data), 0)
#endif
#pragma omp end declare target

typedef struct { unsigned seed; u8 bytes[150]; } Message;

static unsigned long long on_host(void *data) {
  Message *message = data;
  return holds(message->bytes, message->seed % 151, message->seed) ? 3ull * message->seed + 1 : 0;
}

int main(void) {
  need_devices();
  uintptr_t function = (uintptr_t)on_host;
  int good = 0;
#pragma omp target teams distribute parallel for reduction(+ : good)
  for (int i = 0; i < CALLS; i++) {
    Message message = {i};
    fill(message.bytes, i % 151, i);
    good += i % 7 == 3 || __llvm_omp_host_call((void *)function, &message, 4 + i % 151) == 3ull * i + 1;
  }
  CHECK(good == CALLS, "%d of %d calls were right", good, CALLS);
  return 0;
}
