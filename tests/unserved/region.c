/* One region, for any compiler. It says where it ran. */
#include <omp.h>
#include <stdio.h>

int main(void) {
  int on_host = -1;
#pragma omp target map(from : on_host)
  on_host = omp_is_initial_device();
  puts(on_host ? "ran on the host" : "ran on a device");
  return 0;
}
