/* LIBOMPTARGET_INFO shows what it is asked to, by variable name, and changes no result. */
// needs: -18
// flags: -gline-tables-only
// run: LIBOMPTARGET_INFO=-1
// says: target at .*info_output.c:\d+:\d+\n.*tofrom\(values\[0:4\]\), 16 bytes
// says: mapped 16 bytes at 0x\w+ to 0x\w+ \(values\[0:4\]\)
// says: copying 16 bytes to the host
// says: launching kernel .*line \d+ of main
// says: unmapped 16 bytes
// run: LIBOMPTARGET_INFO=32
// says: copying 16 bytes to the device
// never: launching
// run:
// says: mapping table:\n +4 bytes at 0x\w+ at 0x\w+ on the device, 1 dynamic and 0 held references \(kept\)
// never: copying
#include "check.h"
void ompx_dump_mapping_tables(void);

int main(void) {
  int values[4] = {0}, kept = 0;
#pragma omp target map(tofrom : values[0:4])
  values[3] = ONE;
  MUST(values[3] == 1);
#pragma omp target data map(to : kept)
  ompx_dump_mapping_tables();
  return 0;
}
