/* What the liboffload cases of every release share: checked calls. */
#ifndef OL_RESULTS_H
#define OL_RESULTS_H
#include <stdbool.h>

#include <offload/OffloadAPI.h>

#define CHECK_NO_REGIONS
#include "queued.h"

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
#endif
