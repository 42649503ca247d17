/* Makes the first calls of a program from another release of clang: `requires` as 18 does,
   `container` as 17 does, or a launch whose kernel arguments have the version that is given. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct entry { void *host; const char *name; uint64_t size; uint32_t flags, data; };
struct image { const void *start, *end; struct entry *first, *last; };
struct descriptor { int count; struct image *images; struct entry *first, *last; };
void __tgt_register_requires(int64_t), __tgt_register_lib(struct descriptor *);
int __tgt_target_kernel(void *place, int64_t device, int teams, int threads, void *host, void *arguments);

static struct { uint64_t header[9]; char ptx[16]; } container = {{0x1ad10ff10, 0, 32, 40, 0, 0, 0, 72, 16}, ".target sm_80\n"};
static char region;
static struct entry entry = {&region, "kernel"};
static struct image image = {container.ptx, &container + 1, &entry, &entry + 1};
static struct descriptor descriptor = {1, &image, &entry, &entry + 1};

int main(int argc, char **argv) {
  uint32_t arguments[26] = {atoi(argv[1])};
  if (arguments[0] == 0) __tgt_register_requires(1);
  if (!strcmp(argv[1], "container")) image.start = &container;
  __tgt_register_lib(&descriptor);
  if (arguments[0] != 0 && __tgt_target_kernel(NULL, -1, 1, 1, &region, arguments) != 0) puts("ran on the host");
  return 0;
}
