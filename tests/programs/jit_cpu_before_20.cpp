// needs: cpu -20+
// flags: -fopenmp-target-jit
#include "jit.h"
