/* OpenMP code for a Python process to load. */
#include <omp.h>
#include <stddef.h>

void *allocate(size_t size) { return omp_target_alloc(size, 0); }
void release(void *memory) { omp_target_free(memory, 0); }

void twice(float *values, long count) {
#pragma omp target teams distribute parallel for is_device_ptr(values)
  for (long i = 0; i < count; i++) values[i] *= 2;
}
