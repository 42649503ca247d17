/* Each device has a trace of its own, and a null handle stands for them all. */
// flags: -rdynamic
// run: OUTBOARD_CPU_DEVICES=2
// own
#include "check.h"
#include <omp-tools.h>

static ompt_function_lookup_t find;
#define CALL(name, ...) ((name##_t)find(#name))(__VA_ARGS__)
static ompt_device_t *handles[64];
static int kernels[64], copies[64], announced;

static void on_request(int device, ompt_buffer_t **buffer, size_t *bytes) { *buffer = malloc(*bytes = 4096); }
static void on_complete(int device, ompt_buffer_t *buffer, size_t bytes, ompt_buffer_cursor_t at, int is_ours) {
  do {
    ompt_record_ompt_t *record = CALL(ompt_get_record_ompt, buffer, at);
    ompt_record_target_data_op_t *data = &record->record.target_data_op;
    if (record->type == ompt_callback_target) MUST(record->record.target.device_num == device);
    kernels[device] += record->type == ompt_callback_target_submit;
    if (record->type != ompt_callback_target_data_op) continue;
    MUST(data->src_device_num == device || data->dest_device_num == device);
    copies[device] += data->bytes == 1000 && data->end_time > record->time;
  } while (CALL(ompt_advance_buffer_cursor, NULL, buffer, bytes, at, &at));
  free(buffer);
}
static void on_data(ompt_id_t target, ompt_id_t id, ompt_target_data_op_t kind, void *from, int from_device, void *to, int to_device, size_t bytes, const void *caller) {
  announced += bytes == 1000;
}
static void on_initialize(int device, const char *type, ompt_device_t *handle, ompt_function_lookup_t lookup, const char *text) {
  find = lookup, handles[device] = handle;
  MUST(CALL(ompt_set_trace_ompt, NULL, 1, 0) == ompt_set_always && CALL(ompt_start_trace, NULL, on_request, on_complete));
}
static int start(ompt_function_lookup_t lookup, int host, ompt_data_t *data) {
  ompt_set_callback_t set = (ompt_set_callback_t)lookup("ompt_set_callback");
  set(ompt_callback_device_initialize, (ompt_callback_t)on_initialize);
  set(ompt_callback_target_data_op, (ompt_callback_t)on_data);
  return 1;
}
static void finish(ompt_data_t *data) {}
ompt_start_tool_result_t *ompt_start_tool(unsigned version, const char *runtime) {
  static ompt_start_tool_result_t tool = {start, finish};
  return &tool;
}

int main(void) {
  /* This runs one kernel on each. */
  if (need_devices() < 2) return 77;
  MUST(CALL(ompt_flush_trace, handles[1]) && kernels[0] == 0 && kernels[1] == 1);
  MUST(CALL(ompt_flush_trace, NULL) && kernels[0] == 1 && kernels[1] == 1);

  void *first = omp_target_alloc(1024, 0), *second = omp_target_alloc(1024, 1);
  fill_on(0, first, 1000, 7);
  MUST(omp_target_memcpy(second, first, 1000, 0, 0, 1, 0) == 0 && CALL(ompt_flush_trace, NULL));
  MUST(announced > 0 && copies[0] + copies[1] == announced);

  MUST(CALL(ompt_stop_trace, handles[0]));
  MUST(holds_on(0, first, 1000, 7) && holds_on(1, second, 1000, 7));
  MUST(CALL(ompt_flush_trace, NULL) && kernels[0] == 2 && kernels[1] == 2);
  omp_target_free(first, 0), omp_target_free(second, 1);
  return 0;
}
