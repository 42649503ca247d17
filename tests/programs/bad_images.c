/* An image that is empty, cut short or for another architecture is refused with the reason, and the
   rest of the program goes on. */
// needs: 22
// run: empty
// says: has a bad image \(the image is empty\)
// run: truncated
// says: has a bad image \(the image is truncated or damaged: .* its 3000 bytes\)
// run: foreign
// says: has an image for (aarch64|x86_64); .*the CPU device is (x86_64|aarch64)
// run: future
// says: has an image for sm_990; (the cuda driver has no device|NVIDIA .* is sm_\d+)
// run: future launch
// fails
// says: has an image for sm_990, and device 0 is (x86_64|aarch64|sm_\d+)
#include "check.h"
#include <elf.h>

struct entry { uint64_t zero; uint16_t version, language; uint32_t flags; void *host; const char *name; uint64_t size, data; void *more; };
struct image { const void *start, *end; struct entry *first, *last; };
struct descriptor { int count; struct image *images; struct entry *first, *last; };
void __tgt_register_lib(struct descriptor *);
int __tgt_target(int64_t device, void *host, int count, void **bases, void **begins, int64_t *sizes, int64_t *kinds);

static char bytes[8 << 20] __attribute__((aligned(8))), region;
static struct entry entry = {0, 1, 1, 0, &region, "kernel", 0, 0, NULL};
static struct image image = {bytes, bytes, &entry, &entry + 1};
static struct descriptor descriptor = {1, &image, &entry, &entry + 1};

int main(int argc, char **argv) {
  FILE *self = fopen("/proc/self/exe", "rb");
  size_t len = fread(bytes, 1, sizeof bytes, self);
  Elf64_Ehdr *header = (Elf64_Ehdr *)bytes;
  if (!strcmp(argv[1], "empty")) len = 0;
  if (!strcmp(argv[1], "truncated")) len = 3000;
  if (!strcmp(argv[1], "foreign")) header->e_machine = header->e_machine == EM_X86_64 ? EM_AARCH64 : EM_X86_64;
  if (!strcmp(argv[1], "future")) len = sprintf(bytes, ".version 99.0\n.target sm_990\n");
  image.end = bytes + len;
  __tgt_register_lib(&descriptor);
  need_devices();
  if (argc > 2) __tgt_target(0, &region, 0, NULL, NULL, NULL, NULL);
  return 0;
}
