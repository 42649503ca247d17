// needs: cpu 19
// flags: -fopenmp-target-jit
#include "jit.h"
