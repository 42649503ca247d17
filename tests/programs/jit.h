/* A bitcode image is compiled once, found in the cache afterwards, and never taken from a bad cache
   or from that of another LLVM than the one at hand. */
#include "check.h"
#include <glob.h>
#include <sys/stat.h>

#pragma omp begin declare target
struct Seeded {
  int value;
  Seeded();
};
volatile int seed = 20;
Seeded::Seeded() : value(seed + ONE) {}
Seeded constructed;
#pragma omp end declare target

static int compute() {
  need_devices();
  long sum = 0;
#pragma omp target teams distribute parallel for reduction(+ : sum)
  for (int i = 0; i < 100000; i++) sum += i * ONE + constructed.value;
  CHECK(sum == 4999950000 + 2100000, "the sum is %ld", sum);
  return 0;
}

static char folder[] = "/tmp/outboard-jit-XXXXXX";

/* Runs this program again, and checks its outcome and its words. */
static void expect(const char *self, const char *settings, bool succeeds, const char *words) {
  char command[4096], output[4096] = "";
  snprintf(command, sizeof command, "XDG_CACHE_HOME=%s OUTBOARD_CPU_DEVICES=1 %s '%s' child 2>&1", folder, settings, self);
  FILE *child = popen(command, "r");
  (void)!fread(output, 1, sizeof output - 1, child);
  CHECK((pclose(child) == 0) == succeeds && (words ? !!strstr(output, words) : !*output), "%s: %s", command, output);
}

int main(int argc, char **argv) {
  if (argc > 1) return compute();
  MUST(mkdtemp(folder));
  const char *no_llvm = "OUTBOARD_LLVM=/nonexistent/libLLVM.so", *advice = "apt install libllvm";
  char cache[100], entries[110], command[300];
  sprintf(cache, "%s/outboard/jit", folder), sprintf(entries, "%s/*", cache);
  glob_t found;
  struct stat about;

  expect(argv[0], no_llvm, false, advice);
  expect(argv[0], "OUTBOARD_JIT_CACHE=off", true, nullptr);
  MUST(glob(entries, 0, nullptr, &found) == GLOB_NOMATCH);
  expect(argv[0], "", true, nullptr);
  MUST(glob(entries, 0, nullptr, &found) == 0 && found.gl_pathc == 1);
  MUST(stat(cache, &about) == 0 && (about.st_mode & 077) == 0);
  expect(argv[0], no_llvm, true, nullptr);

  MUST(chmod(cache, 0777) == 0);
  expect(argv[0], no_llvm, false, "another user can write to it");
  MUST(chmod(cache, 0700) == 0 && truncate(found.gl_pathv[0], 500) == 0);
  expect(argv[0], no_llvm, false, advice);
  expect(argv[0], "", true, nullptr);
  expect(argv[0], no_llvm, true, nullptr);

#ifdef HAS_CC
  /* The machine's LLVM under another version's number. */
  char other[110];
  snprintf(command, sizeof command,
           "echo 'void LLVMGetVersion(int *a, int *b, int *c) { *a = 99, *b = *c = 1; }' | "
           "cc -shared -fPIC -xc - -o %s/other.so -Wl,--no-as-needed -l:libLLVM.so.22.1", folder);
  sprintf(other, "OUTBOARD_LLVM=%s/other.so", folder);
  MUST(system(command) == 0);
  expect(argv[0], other, true, nullptr);
  MUST(glob(entries, 0, nullptr, &found) == 0 && found.gl_pathc == 2 && strstr(found.gl_pathv[1], "llvm-99.1.1"));
  /* An entry that is found is not written again. */
  struct stat before;
  MUST(stat(found.gl_pathv[0], &before) == 0);
  expect(argv[0], "", true, nullptr);
  MUST(stat(found.gl_pathv[0], &about) == 0 && about.st_ino == before.st_ino);
#endif
  sprintf(command, "rm -r %s", folder);
  return system(command);
}
