/* A strided target update of a structure's member moves exactly the elements named, or is refused
   if the compiler does not say where they lie. */
// needs: 22+
// run:
// run: between
// fails
// says: a directive of its own
// run: beside a-pointer
// fails
// says: a directive of its own
#include "check.h"
static struct {
  int head, line[20], plane[6][8], tail;
} s;
enum { N = sizeof s / sizeof(int), LINE = 1, PLANE = 21, TAIL = N - 1 };

static int in(int i, int first, int count, int step) {
  return i >= first && (i - first) % step == 0 && (i - first) / step < count;
}
#define PRAGMA(x) _Pragma(#x)
#define TRY(selected, ...)                                                                         \
  {                                                                                                \
    int got[N];                                                                                    \
    memset(&s, -1, sizeof s);                                                                      \
    PRAGMA(omp target update from(__VA_ARGS__))                                                    \
    memcpy(got, &s, sizeof s);                                                                     \
    for (int i = 0; i < N; i++)                                                                    \
      CHECK(got[i] == ((selected) ? i : -1), "%s: word %d is %d", #__VA_ARGS__, i, got[i]);        \
  }

int main(int argc, char **argv) {
  need_devices();
  int words[N], count = 3 + argc;
  for (int i = 0; i < N; i++) words[i] = i;
  memcpy(&s, words, sizeof s);
#pragma omp target enter data map(to : s)
  if (argc > 2) {
    static _Alignas(8) int far[200];
    struct {
      int count, *values;
    } list = {200, far};
#pragma omp target update from(list.count, list.values[1 : 4 : 2])
    return 0;
  }
  if (argc > 1) {
#pragma omp target update from(s.head, s.line[2 : 4 : 3], s.tail)
    return 0;
  }
  TRY(in(i, LINE + 2, 4, 3), s.line[2 : 4 : 3])
  TRY(in(i, LINE + 1, count, 2), s.line[1 : count : 2])
  TRY(in(i, PLANE + 11, 2, 16) || in(i, PLANE + 12, 2, 16), s.plane[1 : 2 : 2][3 : 2])
  TRY(in(i, LINE + 2, 4, 3) || i == 0, s.line[2 : 4 : 3], s.head)
  TRY(in(i, LINE + 2, 4, 3) || i == TAIL, s.line[2 : 4 : 3], s.tail)
  TRY(in(i, PLANE + 10, 3, 8) || in(i, LINE, 5, 1), s.plane[1 : 3][2 : 1], s.line[0 : 5])
  return 0;
}
