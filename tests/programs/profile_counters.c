/* The counts of two devices, and of the time before a pause, add up in one file that llvm-profdata reads. */
// needs: cpu 22 -aarch64
// flags: -fprofile-instr-generate
// run: LLVM_PROFILE_FILE=/dev/null
// says: tally:\n.*\n.*\n +Function count: 300\n +Block counts: \[75\]
#include "check.h"

#pragma omp declare target
int tally(int i) {
  if (i % 4 == 0) return ONE;
  return 0;
}
#pragma omp end declare target

int main(int argc, char **argv) {
  if (argc == 1) {
    char command[4096];
    snprintf(command, sizeof command,
             "d=$(mktemp -d) && LLVM_PROFILE_FILE=$d/run.profraw '%s' child && "
             "llvm-profdata-22 merge $d/*-linux-gnu.run.profraw -o $d/merged && "
             "llvm-profdata-22 show --all-functions --counts $d/merged && rm -r $d", argv[0]);
    fflush(stdout);
    _exit(system(command) != 0);
  }
  for (int run = 0; run < 3; run++) {
    int sum = 0;
#pragma omp target device(run % 2) map(tofrom : sum)
    for (int i = 0; i < 100; i++) sum += tally(i);
    MUST(sum == 25);
    if (run == 0) MUST(omp_pause_resource(omp_pause_hard, 0) == 0);
  }
  return 0;
}
