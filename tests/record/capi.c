/* What ol.c does, through outboard.h. */
#include "../programs/capi.h"

int main(void) {
  start();
  int factor = 3;
  long number = 7, *value = allocate(device, OB_MEMORY_DEVICE, 8), **cell = allocate(device, OB_MEMORY_DEVICE, 8);
  long *total = variable_of(program, "total");
  OK(ob_copy(stream, OB_TO_DEVICE, cell, &value, 8) || ob_copy(stream, OB_TO_DEVICE, value, &number, 8));
  ob_argument arguments[] = {OB_ARGUMENT(factor), OB_ARGUMENT(cell), OB_ARGUMENT(total)};
  for (int i = 0; i < 2; i++) OK(ob_launch(stream, kernel_of(program, "scale"), &one_thread, arguments, 3));
  download(stream, &number, total, 8);
  MUST(number == 1 + 21 + 63 + 2000);
}
