/* clang 22 leaves it to the device's linker to write bitcode, which only lld can. */
// needs: cpu 22
// flags: -fopenmp-target-jit -Wl,--device-compiler=-fuse-ld=lld
#define HAS_CC
#include "jit.h"
