/* Without debug information, a strided update whose outer dimension has a step and starts above 0
   moves exactly the elements named, or is refused. Here rows of stride length do not fill the mapping. */
// needs: 22+
// own
#include "check.h"
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#define PRAGMA(...) _Pragma(#__VA_ARGS__)
/* Set, for the parent to see, while a refusal may end the process. */
static volatile int *updating;

static int in(size_t i, size_t first, size_t count, size_t step) {
  return i >= first && (i - first) % step == 0 && (i - first) / step < count;
}
/* Leaves ones in the device copy and zeros on the host. */
#define PREPARE(a)                                                             \
  memset(a, 1, sizeof a);                                                      \
  PRAGMA(omp target enter data map(to : a))                                    \
  memset(a, 0, sizeof a);
#define FETCH(...)                                                             \
  *updating = 1;                                                               \
  PRAGMA(omp target update from(__VA_ARGS__))                                  \
  *updating = 0;
#define EXPECT(a, element, named)                                              \
  for (size_t byte = 0; byte < sizeof a; byte++) {                             \
    size_t i = byte / sizeof(element);                                         \
    CHECK(((u8 *)a)[byte] == (named), "element %zu of " #a " was %s", i,       \
          (named) ? "not moved" : "moved");                                    \
  }

static void plane(void) {
  static int a[7][8];
  PREPARE(a) FETCH(a[1 : 2 : 2][0 : 2])
  EXPECT(a, int, in(i / 8, 1, 2, 2) && in(i % 8, 0, 2, 1))
}

static void cube(void) {
  static double a[11][3][4];
  PREPARE(a) FETCH(a[1 : 3 : 2][0 : 3][0 : 4])
  EXPECT(a, double, in(i / 12, 1, 3, 2))
}

int main(void) {
  void (*volatile forms[])(void) = {plane, cube};
  updating = mmap(NULL, sizeof *updating, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  MUST(updating != MAP_FAILED && !setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0}));
  int wrong = 0;
  for (size_t f = 0; f < COUNT(forms); f++) {
    *updating = 0;
    pid_t child = fork();
    if (!child) need_devices(), forms[f](), _exit(0);
    int status = 0;
    MUST(child > 0 && waitpid(child, &status, 0) == child);
    wrong += status && !(*updating && WIFSIGNALED(status) && WTERMSIG(status) == SIGABRT);
  }
  CHECK(!wrong, "%d of %zu forms were neither exact nor refused", wrong, COUNT(forms));
  return 0;
}
