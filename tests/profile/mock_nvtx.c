/* A profiler's NVTX library, which prints each range when it ends. It holds its caller to what NVTX's
 * headers promise a profiler. With MOCK_NVTX=plain it registers no strings, and with `refuses` it
 * does not start. */
#include <assert.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef void (*Function)(void);
struct callbacks { size_t size; int (*module)(int, Function ***, unsigned *); };
struct version { size_t size; uint32_t version, reserved; void (*set)(uint32_t); };
struct attributes {
  uint16_t version, size;
  uint32_t category, color_type, color, payload_type, reserved;
  uint64_t payload;
  int32_t type;
  const void *message;
};
struct registered { const char *domain, *text; };
enum { TEXT = 1, REGISTERED = 3, DOMAINS = 5 };

static __thread const char *open_range;

static const char *create(const char *name) { return strdup(name); }

static struct registered *register_string(const char *domain, const char *text) {
  printf("registered %s\n", text);
  struct registered *made = malloc(sizeof *made);
  return *made = (struct registered){domain, strdup(text)}, made;
}

static int push(const char *domain, const struct attributes *range) {
  const struct registered *known = range->message;
  assert(range->version == 3 && range->size == sizeof *range && !open_range);
  assert(range->type == TEXT || (range->type == REGISTERED && known->domain == domain));
  open_range = range->type == TEXT ? range->message : known->text;
  return 0;
}

static int pop(const char *domain) {
  assert(open_range);
  printf("%s: %s\n", domain, open_range);
  return open_range = NULL, 0;
}

int InitializeInjectionNvtx2(const void *(*export_table)(uint32_t)) {
  const char *mode = getenv("MOCK_NVTX") ?: "";
  const struct callbacks *callbacks = export_table(1);
  const struct version *version = export_table(3);
  assert(callbacks->size == sizeof *callbacks && version->size == sizeof *version && version->version == 3);
  assert(!export_table(2) && !callbacks->module(0, NULL, NULL) && !callbacks->module(7, NULL, NULL));
  version->set(3);
  Function **table;
  for (int module = 1; module <= 6; module++) {
    unsigned size;
    assert(callbacks->module(module, &table, &size) && size == ((unsigned[]){16, 9, 15, 7, 16, 7})[module - 1]);
    for (unsigned id = 0; id <= size; id++) assert(!table[id] == (id == 0 || id == size));
  }
  assert(callbacks->module(DOMAINS, &table, NULL));
  *table[4] = (Function)push, *table[5] = (Function)pop, *table[12] = (Function)create;
  *table[10] = strcmp(mode, "plain") ? (Function)register_string : NULL;
  return strcmp(mode, "refuses") != 0;
}
