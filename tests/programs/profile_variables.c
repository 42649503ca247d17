/* A GPU image keeps its profile in named variables. clang cannot instrument NVIDIA code, so this
   program declares them itself, and stands in for the profile runtime too. */
// flags: -rdynamic
// says: (?m)^(nvptx64-nvidia-cuda|\w+-pc-linux-gnu) names=first,second version=10$
// says: (?m)^function 11: 5 0$
// says: (?m)^function 22: 1 2 3$
#include "check.h"

typedef struct { uint64_t name, hash, counters, unused[3], count, more; } Record;

#pragma omp begin declare target
uint64_t __profc_first[2], __profc_second[3];
Record __profd_first = {11, .count = 2}, __profd_second = {22, .count = 3};
char __llvm_prf_nm[12] = "first,second";
#pragma omp end declare target

int __llvm_write_custom_profile(const char *label, const Record *record, const Record *records_end, const char *counters,
                                const char *counters_end, const char *names, const char *names_end, const uint64_t *version) {
  MUST(counters_end - counters == 5 * 8);
  printf("%s names=%.*s version=%d\n", label, (int)(names_end - names), names, (int)*version);
  for (; record < records_end; record++) {
    printf("function %d:", (int)record->name);
    for (int i = 0; i < record->count; i++) printf(" %d", (int)((uint64_t *)((uintptr_t)record + record->counters))[i]);
    printf("\n");
  }
  return 0;
}

int main(void) {
#pragma omp target
  {
    __profc_first[0] = 5 * ONE;
    for (int i = 0; i < 3; i++) __profc_second[i] = i + 1;
  }
  return 0;
}
