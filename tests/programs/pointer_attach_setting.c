/* A pointer and a target that were both mapped earlier are attached only if the setting asks. */
// needs: 22+
// run:
// run: LIBOMPTARGET_TREAT_ATTACH_AUTO_AS_ALWAYS=on
#include "check.h"

int main(void) {
  need_devices();
  int values[4] = {0};
  struct {
    int *at;
  } holder = {values}, copy;
#pragma omp target enter data map(to : values, holder)
#pragma omp target enter data map(to : holder.at[0 : 4])
  MUST(!omp_target_memcpy(&copy, mapped(&holder), sizeof copy, 0, 0, HOST, omp_get_default_device()));
  MUST(copy.at == (getenv("LIBOMPTARGET_TREAT_ATTACH_AUTO_AS_ALWAYS") ? mapped(values) : values));
  return 0;
}
