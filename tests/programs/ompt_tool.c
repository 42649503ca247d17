/* A tool that keeps a log of events, which the program compares with what it did. */
// flags: -rdynamic
// run: FORM=plain
// says: device 0 unloaded and finalized before the tool
// run: FORM=emi
// says: device 0 unloaded and finalized before the tool
// run: FORM=emi not-preloaded
// says: device 0 unloaded and finalized before the tool
#define _GNU_SOURCE
#include "check.h"
#include <dlfcn.h>
#include <omp-tools.h>
#include <stdarg.h>

static char events[4096];
static uint64_t region, module, last_id;
static void *device_copy;
static int in_operation, relayed;

static void note(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  vsprintf(events + strlen(events), format, arguments);
  va_end(arguments);
}
static void expect(const char *wanted) {
  CHECK(!strcmp(events, wanted), "the tool saw \"%s\" and not \"%s\"", events, wanted);
  *events = 0;
}
static void check_caller(const void *address) {
  Dl_info theirs, ours;
  MUST(dladdr(address, &theirs) && dladdr(events, &ours) && theirs.dli_fbase == ours.dli_fbase);
}

static void on_initialize(int device, const char *type, ompt_device_t *handle, ompt_function_lookup_t lookup, const char *text) {
  MUST(type && *type && handle);
  note("open%d ", device);
}
static void on_finalize(int device) { note("close%d ", device); }
static void on_load(int device, const char *file, int64_t offset, void *vma, size_t bytes, void *image, void *at, uint64_t id) {
  MUST(bytes > 4 && !memcmp(image, "\177ELF", 4));
  module = id, note("load%d ", device);
}
static void on_unload(int device, uint64_t id) {
  MUST(id == module);
  note("unload%d ", device);
}

static void on_target(ompt_target_t kind, ompt_scope_endpoint_t end, int device, ompt_data_t *task, ompt_id_t id, const void *caller) {
  MUST(device == 0 && task && id && (end == ompt_scope_begin ? !region : id == region));
  check_caller(caller);
  region = end == ompt_scope_begin ? id : 0;
  note(region ? "%s( " : ") ", (const char *[]){"", "target", "enter", "exit", "update"}[kind]);
}
static void on_data(ompt_id_t target, ompt_id_t id, ompt_target_data_op_t kind, void *from, int from_device, void *to, int to_device, size_t bytes, const void *caller) {
  MUST(target == region && id > last_id);
  check_caller(caller);
  last_id = id;
  int outward = kind != ompt_target_data_transfer_from_device && kind != ompt_target_data_delete;
  MUST(outward ? from_device == HOST && to_device == 0 : from_device == 0);
  if (kind == ompt_target_data_alloc) MUST(device_copy = to);
  else if (kind != ompt_target_data_disassociate) MUST((outward ? to : from) == device_copy);
  note("%s%zu ", (const char *[]){"", "alloc", "to", "from", "delete", "associate", "disassociate"}[kind], bytes);
}
static void on_submit(ompt_id_t target, ompt_id_t id, unsigned teams) {
  MUST(target == region && id > last_id);
  last_id = id, note("submit%u ", teams);
}

/* In the EMI forms the tool chooses the numbers, and must get them back. */
static void on_target_emi(ompt_target_t kind, ompt_scope_endpoint_t end, int device, ompt_data_t *task, ompt_data_t *target_task, ompt_data_t *data, const void *caller) {
  if (end == ompt_scope_begin) data->value = 1000 + last_id;
  on_target(kind, end, device, task, data->value, caller);
}
static int ends(ompt_scope_endpoint_t end, ompt_id_t *id) {
  MUST(in_operation == (end == ompt_scope_end));
  if ((in_operation = !in_operation)) *id = last_id + 7;
  else MUST(*id == last_id + 7);
  return !in_operation;
}
static void on_data_emi(ompt_scope_endpoint_t end, ompt_data_t *target_task, ompt_data_t *data, ompt_id_t *id, ompt_target_data_op_t kind, void *from, int from_device, void *to, int to_device, size_t bytes, const void *caller) {
  if (ends(end, id)) on_data(data->value, *id, kind, from, from_device, to, to_device, bytes, caller);
}
static void on_submit_emi(ompt_scope_endpoint_t end, ompt_data_t *data, ompt_id_t *id, unsigned teams) {
  if (ends(end, id)) on_submit(data->value, *id, teams);
}

static int start(ompt_function_lookup_t lookup, int host, ompt_data_t *data) {
  ompt_set_callback_t set = (ompt_set_callback_t)lookup("ompt_set_callback");
#define SET(event, function) MUST(set(ompt_callback_##event, (ompt_callback_t)function) == ompt_set_always)
  SET(device_initialize, on_initialize);
  SET(device_finalize, on_finalize);
  SET(device_load, on_load);
  /* libomp answers that this one is never called, but keeps it. */
  set(ompt_callback_device_unload, (ompt_callback_t)on_unload);
  if (!strcmp(getenv("FORM"), "emi")) {
    SET(target_emi, on_target_emi);
    SET(target_data_op_emi, on_data_emi);
    SET(target_submit_emi, on_submit_emi);
  } else {
    SET(target, on_target);
    SET(target_data_op, on_data);
    SET(target_submit, on_submit);
  }
  return 1;
}
static void stop(ompt_data_t *data) {
  expect("unload0 close0 ");
  printf("device 0 unloaded and finalized before the tool\n");
}
ompt_start_tool_result_t *ompt_start_tool(unsigned version, const char *runtime) {
  static ompt_start_tool_result_t tool = {start, stop};
  return &tool;
}

static int relay(ompt_function_lookup_t lookup, int host, ompt_data_t *data) {
  return relayed = lookup("ompt_callback_device_load") == (ompt_interface_fn_t)on_load;
}

int main(int argc, char **argv) {
  if (argc > 1) {
    unsetenv("LD_PRELOAD");
    return execl(argv[0], argv[0], NULL);
  }
  watchdog();
  int a[100] = {0};
#pragma omp target teams distribute num_teams(2) map(tofrom : a)
  for (int i = 0; i < 100; i++) a[i] = ONE;
  MUST(a[99] == 1);
  expect("open0 load0 target( alloc400 to400 submit2 from400 delete0 ) ");

#pragma omp target enter data map(alloc : a)
#pragma omp target update to(a[0 : 10])
#pragma omp target nowait
  a[0] += ONE;
#pragma omp taskwait
#pragma omp target exit data map(from : a)
  MUST(a[0] == 2);
  expect("enter( alloc400 ) update( to40 ) target( submit1 ) exit( from400 delete0 ) ");

  void *memory = omp_target_alloc(64, 0);
  MUST(omp_target_memcpy(memory, a, 24, 0, 0, 0, HOST) == 0 && omp_target_associate_ptr(a, memory, 64, 0, 0) == 0);
  MUST(omp_target_disassociate_ptr(a, 0) == 0);
  omp_target_free(memory, 0);
  expect("alloc64 to24 associate64 disassociate0 delete0 ");

  static ompt_start_tool_result_t plugin = {relay};
  ((void (*)(void *))dlsym(RTLD_DEFAULT, "ompt_libomptarget_connect"))(&plugin);
  MUST(relayed);
  return 0;
}
