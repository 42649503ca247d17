/* Interop objects answer every getter, meet their dependences, and on CUDA hold the real handles. */
// run:
// run: not-preloaded
#include "check.h"
#include <dlfcn.h>

int ompx_interop_add_completion_callback(omp_interop_t, void (*)(omp_interop_t, void *), void *) __attribute__((weak));
static void count(omp_interop_t object, void *calls) { *(int *)calls += object != omp_interop_none; }
static void dawdle(void *done) { usleep(200000), *(volatile int *)done = 1; }

static void check_getters(omp_interop_t object, int device) {
  int code = 99;
  MUST(omp_get_interop_int(object, omp_ipr_device_num, &code) == device && code == omp_irc_success);
  MUST(omp_get_interop_str(object, omp_ipr_vendor_name, NULL) && omp_get_num_interop_properties(object) == 0);
  MUST(!omp_get_interop_ptr(object, omp_ipr_device_num, &code) && code == omp_irc_type_int);
  MUST(!omp_get_interop_int(object, omp_ipr_vendor_name, &code) && code == omp_irc_type_str);
  MUST(!omp_get_interop_ptr(object, omp_ipr_platform, &code) && code == omp_irc_no_value);
  MUST(!omp_get_interop_int(object, 0, &code) && code == omp_irc_out_of_range);
  MUST(!omp_get_interop_int(object, omp_ipr_first - 1, &code) && code == omp_irc_out_of_range);
  MUST(!omp_get_interop_str(omp_interop_none, omp_ipr_fr_name, &code) && code == omp_irc_empty);
  MUST(!strcmp(omp_get_interop_name(object, omp_ipr_targetsync), "targetsync") && !omp_get_interop_name(object, 0));
  MUST(!strcmp(omp_get_interop_type_desc(object, omp_ipr_device_num), "int"));
  for (code = omp_irc_other; code <= omp_irc_no_value; code++) MUST(omp_get_interop_rc_desc(object, code));
}

static void check_cuda(omp_interop_t object, int device) {
  void *cuda = dlopen("libcuda.so.1", RTLD_LAZY), *context;
  int (*context_of)(void *, void **) = dlsym(cuda, "cuStreamGetCtx");
  int (*current_device)(int *) = dlsym(cuda, "cuCtxGetDevice");
  int (*make_current)(void *) = dlsym(cuda, "cuCtxSetCurrent");
  int (*call)(void *, void (*)(void *), void *) = dlsym(cuda, "cuLaunchHostFunc");
  int (*set)(void *, unsigned, size_t, void *) = dlsym(cuda, "cuMemsetD32Async");
  int code, ordinal, done = 0, value = 0;
  void *stream = omp_get_interop_ptr(object, omp_ipr_targetsync, &code);
  MUST(stream && code == omp_irc_success && !strcmp(omp_get_interop_str(object, omp_ipr_fr_name, NULL), "cuda"));
  MUST(context_of(stream, &context) == 0 && context == omp_get_interop_ptr(object, omp_ipr_device_context, NULL));
  MUST(make_current(context) == 0 && current_device(&ordinal) == 0);
  MUST(omp_get_interop_int(object, omp_ipr_device, &code) == ordinal && code == omp_irc_success);
#pragma omp target data map(tofrom : value) device(device)
  {
    MUST(call(stream, dawdle, &done) == 0 && set(omp_get_mapped_ptr(&value, device), 77, 1, stream) == 0);
#pragma omp interop use(object)
    MUST(done);
  }
  MUST(value == 77);
}

/* What a `dispatch` construct does: the runtime keeps the object, and waits for it at a barrier. */
static void check_implicit(int device) {
  struct { unsigned version, flags; int thread; } context = {0, 1 | 2, 0};
  struct { int runtime, attributes; int64_t more; } preferences[] = {{omp_ifr_sycl}, {omp_ifr_cuda_driver}};
  omp_interop_t (*get)(void *, int, int64_t, int, void *, void *, void *) = dlsym(RTLD_DEFAULT, "__tgt_interop_get");
  int (*use)(void *, omp_interop_t, void *, void *) = dlsym(RTLD_DEFAULT, "__tgt_interop_use60");
  int (*release)(void *, omp_interop_t, void *, void *) = dlsym(RTLD_DEFAULT, "__tgt_interop_release");
  void (*sync)(void *, int, void *, void *) = dlsym(RTLD_DEFAULT, "__tgt_target_sync");
  int calls = 0, code;
  omp_interop_t object = get(NULL, 1, device, 2, preferences, &context, NULL);
  MUST(object && object == get(NULL, 1, device, 2, preferences, &context, NULL));
  MUST(omp_get_interop_int(object, omp_ipr_fr_id, &code) == omp_ifr_cuda_driver || code == omp_irc_no_value);
  MUST(ompx_interop_add_completion_callback(object, count, &calls) == omp_irc_success);
  MUST(use(NULL, object, &context, NULL) == 0 && calls == 0);
  sync(NULL, 1, NULL, NULL);
  MUST(calls == 0);
  sync(NULL, 0, NULL, NULL);
  MUST(calls == 1 && release(NULL, object, &context, NULL) == 0 && calls == 1);
  context.flags = 0;
  MUST(object = get(NULL, 0, device, 0, NULL, &context, NULL));
  MUST(!omp_get_interop_ptr(object, omp_ipr_targetsync, &code) && code == omp_irc_no_value);
  MUST(release(NULL, object, &context, NULL) == 0 && use(NULL, omp_interop_none, &context, NULL) != 0);
}

int main(int argc, char **argv) {
  if (argc > 1) {
    /* As with `outboard lib-dir`: libomp comes first, and passes the getters on. */
    unsetenv("LD_PRELOAD");
    return execl(argv[0], argv[0], NULL);
  }
  int device = need_devices() - 1, host = HOST, calls = 0, written = 0;
  omp_interop_t object = omp_interop_none;
#pragma omp interop init(target, targetsync : object) device(device)
  check_getters(object, device);
  if (omp_get_interop_int(object, omp_ipr_fr_id, NULL) == omp_ifr_cuda) check_cuda(object, device);
  else MUST(!strncmp(((const char *(*)(int))dlsym(RTLD_DEFAULT, "omp_get_uid_from_device"))(device), "CPU", 3));

  MUST(ompx_interop_add_completion_callback(object, count, &calls) == omp_irc_success && calls == 0);
#pragma omp parallel num_threads(2)
#pragma omp single
  {
#pragma omp task depend(out : written) shared(written)
    dawdle(&written);
#pragma omp interop use(object) depend(in : written)
    MUST(written && calls == 1);
  }
  MUST(ompx_interop_add_completion_callback(object, count, &calls) == omp_irc_success);
#pragma omp interop destroy(object)
  MUST(object == omp_interop_none && calls == 2);
#pragma omp interop init(targetsync : object) device(host)
  MUST(object == omp_interop_none);
  check_implicit(device);
  return 0;
}
