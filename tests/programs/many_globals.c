/* Each of an image's many declare target variables is mapped to its own device copy, of its own size. */
#include "check.h"
#define TIMES4(each, p) each(p##0) each(p##1) each(p##2) each(p##3)
#define TIMES16(each, p) TIMES4(each, p##0) TIMES4(each, p##1) TIMES4(each, p##2) TIMES4(each, p##3)
#define TIMES64(each, p) TIMES16(each, p##0) TIMES16(each, p##1) TIMES16(each, p##2) TIMES16(each, p##3)
#define ALL(each) TIMES64(each, 10) TIMES64(each, 11) TIMES64(each, 12) TIMES64(each, 13)
#define DEFINE(n) int v##n[1 + n % 7] = {n};
#define LIST(n) {v##n, sizeof v##n, n},
#pragma omp declare target
ALL(DEFINE)
#pragma omp end declare target

int main(void) {
  need_devices();
  static const struct { int *host; size_t size; int value; } all[] = {ALL(LIST)};
  for (size_t i = 0; i < COUNT(all); i++) {
    int *host = all[i].host, got = 0;
    MUST(!omp_target_memcpy(&got, mapped(host), sizeof got, 0, 0, HOST, omp_get_default_device()));
    MUST(got == all[i].value && mapped(host) != host && PRESENT((u8 *)host + all[i].size - 1));
  }
  return 0;
}
