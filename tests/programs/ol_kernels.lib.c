/* The kernels of the cases of liboffload and outboard.h, for an NVIDIA GPU or the CPU device. */
#include <stddef.h>

#ifdef __NVPTX__
#include <gpuintrin.h>
#define KERNEL __gpu_kernel
#define FIRST (__gpu_block_id(0) * __gpu_num_threads(0) + __gpu_thread_id(0))
#define STRIDE (__gpu_num_blocks(0) * __gpu_num_threads(0))
#else
#define KERNEL
#endif

unsigned counts[3] = {10, 20, 30};
unsigned started;
/* Where the destructor leaves its mark, if anywhere. */
unsigned *farewell;

/* Volatile, or the compiler would work the result out and drop the constructors. */
__attribute__((constructor(202))) static void second(void) { *(volatile unsigned *)&started += 2; }
__attribute__((constructor(201))) static void first(void) { *(volatile unsigned *)&started = 40; }
__attribute__((destructor)) static void last(void) {
  if (farewell) *farewell = counts[0];
}

KERNEL void count(void) { counts[0]++; }

typedef struct { int x, y, z; } Triple;
typedef struct { double x, y; } Pair;

#ifndef __NVPTX__
void scale(const struct { unsigned *to, *from; size_t count, factor; } *it) {
  for (size_t i = 0; i < it->count; i++) it->to[i] = it->from[i] * it->factor;
}

void mixed(const struct { char a; short b; float c; double d, *sum; int e; } *it) {
  *it->sum = it->a + it->b + it->c + it->d + it->e;
}

void wide(const struct { char a; Triple b; Pair c; double *sum; } *it) {
  *it->sum = it->a + it->b.x + it->b.y + it->b.z + it->c.x + it->c.y;
}
#else
KERNEL void scale(unsigned *to, const unsigned *from, size_t count, size_t factor) {
  for (size_t i = FIRST; i < count; i += STRIDE) to[i] = from[i] * factor;
}

KERNEL void mixed(char a, short b, float c, double d, double *sum, int e) { *sum = a + b + c + d + e; }

KERNEL void wide(char a, Triple b, Pair c, double *sum) { *sum = a + b.x + b.y + b.z + c.x + c.y; }

KERNEL void shape(unsigned *sides) {
  for (int axis = 0; axis < 3; axis++)
    sides[axis] = __gpu_num_blocks(axis), sides[3 + axis] = __gpu_num_threads(axis);
}

extern __gpu_local unsigned scratch[];

/* Reverses the values through dynamic shared memory. */
KERNEL void reverse(unsigned *values, size_t count) {
  for (size_t i = FIRST; i < count; i += STRIDE) scratch[i] = values[i];
  __gpu_sync_threads();
  for (size_t i = FIRST; i < count; i += STRIDE) values[i] = scratch[count - 1 - i];
}

/* Needs so many registers that the largest group is not the fullest. */
KERNEL void hungry(volatile double *values) {
  double kept[40];
#pragma unroll
  for (int i = 0; i < 40; i++) kept[i] = values[i];
#pragma unroll
  for (int i = 0; i < 40; i++) values[i] = kept[39 - i];
}
#endif
