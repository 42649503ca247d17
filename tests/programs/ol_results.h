/* What the liboffload cases of every release share: checked calls, and reading the kernels. */
#ifndef OL_RESULTS_H
#define OL_RESULTS_H
#include <stdbool.h>

#include <offload/OffloadAPI.h>

#define CHECK_NO_REGIONS
#include "check.h"

#define KERNEL OL_SYMBOL_KIND_KERNEL
#define VARIABLE OL_SYMBOL_KIND_GLOBAL_VARIABLE

#define OK(call)                                                               \
  do {                                                                         \
    ol_result_t result_ = (call);                                              \
    CHECK(!result_, "%s: error %d: %s", #call, result_->Code, result_->Details); \
  } while (0)
/* The call fails with this code, and its details hold this text. */
#define FAILS(code, text, call)                                                \
  do {                                                                         \
    ol_result_t result_ = (call);                                              \
    CHECK(result_, "%s succeeded", #call);                                     \
    CHECK(result_->Code == OL_ERRC_##code && strstr(result_->Details, text),   \
          "%s: error %d: %s", #call, result_->Code, result_->Details);         \
  } while (0)
#define INFO(what, type, subject, property)                                    \
  ({                                                                           \
    type value_;                                                               \
    OK(olGet##what##Info(subject, property, sizeof value_, &value_));          \
    value_;                                                                    \
  })

typedef struct { char *bytes; size_t len; } Image;

/* The kernels lie beside the program, as NAME.image and as bitcode in NAME.bc. */
static inline Image read_image(const char *suffix) {
  char path[4200] = "";
  MUST(readlink("/proc/self/exe", path, 4096) > 0);
  FILE *file = fopen(strcat(path, suffix), "rb");
  CHECK(file, "cannot open %s", path);
  Image image = {malloc(1 << 20), 0};
  image.len = fread(image.bytes, 1, 1 << 20, file);
  fclose(file);
  return image;
}
#endif
