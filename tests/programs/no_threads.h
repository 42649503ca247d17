/* While `is_refusing` is set, only libomp can start a thread. It needs -rdynamic and _GNU_SOURCE. */
#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <string.h>
static _Atomic int is_refusing;

/* The limit itself does not hold for root. */
int pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*run)(void *), void *data) {
  __typeof__(pthread_create) *create = dlsym(RTLD_NEXT, "pthread_create");
  Dl_info caller;
  int is_libomps = dladdr(__builtin_return_address(0), &caller) && strstr(caller.dli_fname, "libomp.");
  return is_refusing && !is_libomps ? EAGAIN : create(thread, attributes, run, data);
}
