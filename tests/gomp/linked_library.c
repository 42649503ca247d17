/* Code that calls nothing of its OpenMP runtime but routines that Outboard has too. */
#include <omp.h>
#include <stdio.h>

int sees(const void *host) { return omp_target_is_present(host, 0) != 0; }

int main(void) { printf("%d devices\n", omp_get_num_devices()); }
