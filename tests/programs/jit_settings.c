/* Bitcode is optimised as the settings say, is written out before and after, and can be replaced by a
   module or an object. The cache answers none of that, and keeps none of it. */
// needs: 22
// flags: -fopenmp-target-jit -Wl,--device-compiler=-fuse-ld=lld
#include "check.h"

static const char *self;

static void expect(const char *settings, const char *words) {
  char command[4096];
  snprintf(command, sizeof command, "OUTBOARD_CPU_DEVICES=1 OUTBOARD_JIT_CACHE=cache %s '%s' child >said 2>&1; grep -q '%s' said",
           settings, self, words);
  CHECK(system(command) == 0 || (system("cat said"), 0), "%s", command);
}
#define SHELL(command) MUST(system(command) == 0)
#define JIT " LIBOMPTARGET_JIT_"

int main(int argc, char **argv) {
  if (argc > 1) {
    int answer = 0;
#pragma omp target map(from : answer)
    answer = 123456;
    return printf("answer %d\n", answer), 0;
  }
  char folder[] = "/tmp/outboard-jit-XXXXXX", command[100];
  self = argv[0];
  MUST(mkdtemp(folder) && chdir(folder) == 0);
  expect("", "answer 123456");
  expect(JIT "PRE_OPT_IR_MODULE=before.ll", "answer 123456");
  /* Another answer, and a function that only the optimiser removes. */
  SHELL("sed s/123456/654321/ before.ll >edited.ll && printf '%s\\n' 'define i32 @foldable(i32 %x) {' "
        "'%zero = sub i32 %x, %x' 'ret i32 %zero' '}' >>edited.ll");
#define EDITED JIT "REPLACEMENT_MODULE=edited.ll" JIT "POST_OPT_IR_MODULE=after.ll"
  expect(EDITED, "answer 654321");
  SHELL("grep -q @foldable after.ll && ! grep -q %zero after.ll");
  expect(EDITED JIT "SKIP_OPT=true", "answer 654321");
  SHELL("grep -q %zero after.ll && rm after.ll");
  expect(EDITED JIT "OPT_LEVEL=0", "answer 654321");
  SHELL("grep -q %zero after.ll");

  /* A GPU's object is PTX, which the cache has behind a digest of 32 bytes. */
  SHELL("if grep -q 'triple.*nvptx' before.ll; then tail -c +33 cache/* | sed s/123456/777/ >other.o; "
        "else sed s/123456/777/ before.ll | clang-22 -w -fPIC -c -x ir - -o other.o; fi");
  expect(JIT "REPLACEMENT_OBJECT=other.o", "answer 777");
  expect(JIT "REPLACEMENT_OBJECT=missing.o", "cannot read LIBOMPTARGET_JIT_REPLACEMENT_OBJECT, missing.o");
  SHELL("echo nonsense >bad.ll");
  expect(JIT "REPLACEMENT_MODULE=bad.ll", "expected top-level entity");
  expect(JIT "PRE_OPT_IR_MODULE=no/such.ll", "cannot write LLVM IR to no/such.ll");
  expect("", "answer 123456");
  SHELL("test $(ls cache | wc -l) = 1");
  sprintf(command, "rm -r %s", folder);
  return system(command);
}
