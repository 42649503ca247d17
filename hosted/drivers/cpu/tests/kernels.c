/* The driver suite's image for the CPU device. */
#include <stdint.h>

uint32_t suite_counters[4] = {1, 2, 3, 4};

void suite_scale(uint32_t *out, uint32_t factor, const uint32_t *in, uint64_t count) {
  for (uint64_t i = 0; i < count; i++) out[i] = in[i] * factor + (uint32_t)i;
}

void suite_bump(void) {
  for (int i = 0; i < 4; i++) suite_counters[i] += 1;
}

void suite_shape(uint32_t out[6]) {
  for (int i = 0; i < 6; i++) out[i] = 1;
}
