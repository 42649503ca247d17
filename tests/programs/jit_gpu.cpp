// needs: gpu
// flags: -fopenmp-target-jit
#include "jit.h"
