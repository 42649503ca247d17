/* A tool that traces the device, and matches each record with the callback that announced it.
   TOOL picks whose habits it has:
     hpctoolkit  EMI callbacks that choose the ids; enables every event at once
     tau         plain callbacks; a null device in every call; flushes and stops in device_finalize
     scorep      EMI callbacks and records; asks for the time with a pointer of its own
     silent      no callback but those of the device */
// flags: -rdynamic
// run: TOOL=hpctoolkit records times control
// own
// says: all records arrived
// run: TOOL=tau records threads pause
// own
// says: all records arrived
// run: TOOL=scorep records threads buffers native exit
// own
// says: all records arrived
// run: TOOL=hpctoolkit first stop
// own
// says: all records arrived
// run: TOOL=hpctoolkit outlasting
// own
// says: all records arrived
// run: TOOL=silent unannounced
// own
// says: all records arrived
// run: TOOL=tau refusal
// own
// says: buffer of 50 bytes cannot hold a record
// run: TOOL=scorep OUTBOARD_PROFILE=on records
// own
// says: all records arrived
#define _GNU_SOURCE
#include "check.h"
#include <omp-tools.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/syscall.h>

#define FUNCTIONS(F) \
  F(get_device_num_procs) F(get_device_time) F(translate_time) F(set_trace_ompt) F(set_trace_native) \
  F(start_trace) F(pause_trace) F(flush_trace) F(stop_trace) F(advance_buffer_cursor) F(get_record_type) \
  F(get_record_ompt) F(get_record_native) F(get_record_abstract)
#define DECLARE(name) static ompt_##name##_t name;
FUNCTIONS(DECLARE)

enum { MOST = 1 << 13, TOOLS_OWN = 1 << 20, RECORD = sizeof(ompt_record_ompt_t) };

/* What the callbacks said, by id. A construct is owed two records, and an operation one. */
static struct Told {
  ompt_id_t construct;
  int kind, from_device, to_device;
  void *from, *to;
  size_t size;
  const void *caller;
  uint64_t thread;
  _Atomic int owed;
} told[2][MOST];
static _Atomic int owed, next_id, lent, is_expected = 1, submits, in_buffer_callback;

static ompt_device_t *handle;
static int is_tau, is_scorep, is_silent, is_emi, is_open, openings, flushes_inside, slow_to_start;
static size_t buffer_size = 16 << 10, misalignment;
static ompt_record_ompt_t kept[MOST];
static struct { ompt_record_abstract_t abstract; ompt_id_t id; } natives[16];
static int count, native_count, requests;
static char shape[4096];

static struct Told *about(int is_construct, ompt_id_t id) {
  CHECK(id >= (is_emi ? TOOLS_OWN : 1) && id < (is_emi ? TOOLS_OWN : 0) + MOST, "id %lu", id);
  return &told[is_construct][id % MOST];
}
static void announce(ompt_id_t id, int records, struct Told what) {
  if (!is_expected) return;
  what.thread = syscall(SYS_gettid), what.owed = records;
  memcpy(about(records == 2, id), &what, sizeof what);
  owed += records;
}
static void on_target(ompt_target_t kind, ompt_scope_endpoint_t end, int device, ompt_data_t *task, ompt_id_t id, const void *caller) {
  MUST(is_open);
  /* TAU's ring of constructs needs their ids to have no gaps. */
  static _Atomic ompt_id_t begun;
  if (is_tau && end == ompt_scope_begin) MUST(id <= ++begun + 16);
  if (end == ompt_scope_begin) announce(id, 2, (struct Told){id, kind, .caller = caller});
  /* Score-P uses here what it frees on seeing the last record. */
  else if (is_expected) MUST(about(1, id)->owed > 0);
}
static void on_data(ompt_id_t target, ompt_id_t id, ompt_target_data_op_t kind, void *from, int from_device, void *to, int to_device, size_t bytes, const void *caller) {
  announce(id, 1, (struct Told){target, kind, from_device, to_device, from, to, bytes, caller});
}
static void on_submit(ompt_id_t target, ompt_id_t id, unsigned teams) {
  announce(id, 1, (struct Told){target, .size = teams});
  submits++;
}
static void on_target_emi(ompt_target_t kind, ompt_scope_endpoint_t end, int device, ompt_data_t *task, ompt_data_t *target_task, ompt_data_t *data, const void *caller) {
  if (end == ompt_scope_begin) data->value = TOOLS_OWN + next_id++;
  on_target(kind, end, device, task, data->value, caller);
}
static void on_data_emi(ompt_scope_endpoint_t end, ompt_data_t *target_task, ompt_data_t *data, ompt_id_t *id, ompt_target_data_op_t kind, void *from, int from_device, void *to, int to_device, size_t bytes, const void *caller) {
  if (end == ompt_scope_end) return on_data(data->value, *id, kind, from, from_device, to, to_device, bytes, caller);
  *id = TOOLS_OWN + next_id++;
  /* Score-P needs its own value back even from a routine, which is in no construct. */
  if (is_scorep && !data->value) data->value = *id;
}
static void on_submit_emi(ompt_scope_endpoint_t end, ompt_data_t *data, ompt_id_t *id, unsigned teams) {
  if (end == ompt_scope_begin) *id = TOOLS_OWN + next_id++;
  else on_submit(data->value, *id, teams);
}

static int is_target(const ompt_record_ompt_t *r) { return r->type == (is_emi ? ompt_callback_target_emi : ompt_callback_target); }
static int is_data(const ompt_record_ompt_t *r) { return r->type == (is_emi ? ompt_callback_target_data_op_emi : ompt_callback_target_data_op); }
static int is_submit(const ompt_record_ompt_t *r) { return r->type == (is_emi ? ompt_callback_target_submit_emi : ompt_callback_target_submit); }
static uint64_t end_of(const ompt_record_ompt_t *r) {
  return is_data(r) ? r->record.target_data_op.end_time : is_submit(r) ? r->record.target_kernel.end_time : r->time;
}

static void match(const ompt_record_ompt_t *r) {
  const ompt_record_target_data_op_t *data = &r->record.target_data_op;
  struct Told *it = about(is_target(r), is_target(r) ? r->target_id : is_data(r) ? data->host_op_id : r->record.target_kernel.host_op_id);
  MUST(it->owed-- > 0 && it->construct == r->target_id && it->thread == r->thread_id);
  owed--;
  if (is_target(r)) {
    const ompt_record_target_t *target = &r->record.target;
    MUST(target->kind == it->kind && target->codeptr_ra == it->caller && target->target_id == r->target_id && target->device_num == 0);
    MUST(target->endpoint == (it->owed ? ompt_scope_begin : ompt_scope_end));
  } else if (is_data(r)) {
    MUST(data->optype == it->kind && data->bytes == it->size && data->codeptr_ra == it->caller);
    MUST(data->src_addr == it->from && data->dest_addr == it->to);
    MUST(data->src_device_num == it->from_device && data->dest_device_num == it->to_device);
  } else MUST(r->record.target_kernel.requested_num_teams == it->size);
}

static void take(const ompt_record_ompt_t *r) {
  /* As in TAU, an operation belongs to the construct that began last. */
  static ompt_id_t inside;
  static uint64_t busy_until;
  CHECK(is_target(r) || is_data(r) || is_submit(r), "a record of type %d", r->type);
  if (!is_silent) match(r);
  MUST(r->time != ompt_time_none && r->time <= end_of(r) && end_of(r) <= get_device_time(is_scorep ? (void *)told : handle));
  if (inside) MUST(r->target_id == inside);
  if (inside) CHECK(r->time >= busy_until, "record %d, of type %d, overlaps the one before by %lu ns", count, r->type, busy_until - r->time);
  busy_until = end_of(r);
  if (is_target(r)) {
    MUST(!inside == (r->record.target.endpoint == ompt_scope_begin));
    inside = inside ? 0 : r->target_id;
  }
  MUST(count < MOST);
  kept[count++] = *r;
}

static void on_request(int device, ompt_buffer_t **buffer, size_t *bytes) {
  MUST(device == 0 && is_open && !in_buffer_callback);
  requests++;
  if (!(*bytes = buffer_size)) return;
  /* The size is kept before the buffer, and a guard behind it. */
  u8 *block = malloc(16 + misalignment + *bytes + 64);
  fill(block, 16 + misalignment + *bytes + 64, 3);
  *buffer = block + 16 + misalignment;
  memcpy(block, bytes, sizeof *bytes);
  lent++;
}
static void on_complete(int device, ompt_buffer_t *buffer, size_t bytes, ompt_buffer_cursor_t cursor, int is_ours) {
  MUST(device == 0 && is_open && is_ours && in_buffer_callback++ == 0);
  u8 *block = (u8 *)((uintptr_t)buffer & ~(uintptr_t)15) - 16;
  size_t size = *(size_t *)block, end = (u8 *)buffer - block + size;
  for (size_t i = end; i < end + 64; i++) MUST(block[i] == pattern(3, i));
  MUST(bytes == (size < RECORD ? 0 : size));
  if (flushes_inside) MUST(flush_trace(handle));
  for (int more = bytes != 0; more; more = advance_buffer_cursor(handle, buffer, bytes, cursor, &cursor)) {
    ompt_id_t id = 0;
    ompt_record_ompt_t *record = get_record_ompt(buffer, cursor);
    void *native = get_record_native(buffer, cursor, &id);
    MUST(!record != !native && get_record_type(buffer, cursor) == (native ? ompt_record_native : ompt_record_ompt));
    if (record) {
      MUST((uintptr_t)record % _Alignof(ompt_record_ompt_t) == 0);
      take(record);
    } else {
      MUST(native_count < COUNT(natives));
      natives[native_count].abstract = *get_record_abstract(native), natives[native_count++].id = id;
    }
  }
  free(block);
  lent--, in_buffer_callback--;
}

static void on_initialize(int device, const char *type, ompt_device_t *given, ompt_function_lookup_t lookup, const char *text) {
  if (device != 0) return;
#define LOOK_UP(name) MUST(name = (ompt_##name##_t)lookup("ompt_" #name));
  FUNCTIONS(LOOK_UP)
  MUST(!lookup("ompt_no_such_function") && get_device_num_procs(given) > 0);
  if (slow_to_start) usleep(50000);
  handle = is_tau ? NULL : given;
  static const int plain[] = {ompt_callback_target, ompt_callback_target_data_op, ompt_callback_target_submit};
  static const int emi[] = {ompt_callback_target_emi, ompt_callback_target_data_op_emi, ompt_callback_target_submit_emi};
  for (int i = 0; i < 3; i++) MUST(set_trace_ompt(handle, 1, is_tau ? plain[i] : is_scorep ? emi[i] : 0) == ompt_set_always);
  MUST(start_trace(handle, on_request, on_complete));
  is_open = 1, openings++;
}
static void on_finalize(int device) {
  if (device != 0) return;
  CHECK(!owed && !lent, "%d records and %d buffers are missing at the device's end", owed, lent);
  if (is_tau || is_scorep) MUST(flush_trace(handle) && pause_trace(handle, 1) && stop_trace(handle));
  is_open = 0;
}

static int start(ompt_function_lookup_t lookup, int host, ompt_data_t *data) {
  const char *tool = getenv("TOOL");
  is_tau = !strcmp(tool, "tau"), is_scorep = !strcmp(tool, "scorep"), is_silent = !strcmp(tool, "silent");
  is_emi = !is_tau && !is_silent;
  ompt_set_callback_t set = (ompt_set_callback_t)lookup("ompt_set_callback");
#define SET(event, function) MUST(set(ompt_callback_##event, (ompt_callback_t)function) == ompt_set_always)
  SET(device_initialize, on_initialize);
  SET(device_finalize, on_finalize);
  if (is_emi) {
    SET(target_emi, on_target_emi);
    SET(target_data_op_emi, on_data_emi);
    SET(target_submit_emi, on_submit_emi);
  } else if (is_tau) {
    SET(target, on_target);
    SET(target_data_op, on_data);
    SET(target_submit, on_submit);
  }
  return 1;
}
static int kernels_at_exit;
static int kernels(void) {
  int found = 0;
  for (int i = 0; i < count; i++) found += is_submit(&kept[i]);
  return found;
}
static void finish(ompt_data_t *data) {
  MUST(openings && !is_open && !owed && !lent);
  CHECK(kernels() == kernels_at_exit, "%d kernels arrived at exit, and not %d", kernels(), kernels_at_exit);
  printf("all records arrived\n");
}
ompt_start_tool_result_t *ompt_start_tool(unsigned version, const char *runtime) {
  static ompt_start_tool_result_t tool = {start, finish};
  return &tool;
}

static void flush(void) {
  MUST(flush_trace(handle));
  CHECK(!owed && !lent, "%d records and %d buffers are missing after a flush", owed, lent);
}
/* Compares what has arrived with `wanted`, and forgets it. `kept` stays until more arrives. */
static void arrived(const char *wanted) {
  char *at = shape;
  *at = 0;
  for (ompt_record_ompt_t *r = kept; r < kept + count; r++)
    if (is_submit(r)) at += sprintf(at, "submit ");
    else if (is_data(r)) at += sprintf(at, "%s%zu ", (const char *[]){"", "alloc", "to", "from", "delete", "associate", "disassociate"}[r->record.target_data_op.optype], r->record.target_data_op.bytes);
    else at += sprintf(at, r->record.target.endpoint == ompt_scope_end ? ") " : "%s( ", (const char *[]){"", "target", "enter", "exit", "update"}[r->record.target.kind]);
  CHECK(!strcmp(shape, wanted), "the records are \"%s\" and not \"%s\"", shape, wanted);
  count = 0;
}
static void expect(const char *wanted) { flush(), arrived(wanted); }
static uint64_t length(int index) { return end_of(&kept[index]) - kept[index].time; }

#define REGION "target( alloc4 to4 submit from4 delete0 ) "
/* Its kernel takes a time in proportion to `steps`. */
static void region(int steps) {
  unsigned x = 1;
#pragma omp target map(tofrom : x)
  {
    volatile unsigned y = x;
    for (int i = 0; i < steps; i++) y = y * 5 + 2;
    x = (y & 1) + ONE;
  }
  MUST(x == 2);
}
/* Each step needs the one before, so no device takes less than a quarter of a nanosecond for it. */
enum { LONG = 1 << 22 };

static void records(void) {
  int a[100] = {0}, b[300] = {0};
#pragma omp target teams distribute num_teams(2) map(tofrom : a) map(to : b)
  for (int i = 0; i < 100; i++) a[i] = b[i] + ONE;
  MUST(a[99] == 1);
  flush();
  MUST(count == 10 && is_submit(&kept[5]) && kept[5].record.target_kernel.requested_num_teams == 2);
  unsigned granted = kept[5].record.target_kernel.granted_num_teams;
  MUST(granted == 2 || granted == 0);
  /* The two uploads travel as one copy, and share its time. */
  MUST(end_of(&kept[3]) == kept[4].time && length(3) + length(4) > 0 && length(5) > 0 && length(6) > 0);
  MUST(kept[3].record.target_data_op.bytes + kept[4].record.target_data_op.bytes == sizeof a + sizeof b);
  count = 0;

#pragma omp target enter data map(alloc : a)
#pragma omp target update to(a[0 : 10])
#pragma omp target nowait
  a[0] += ONE;
#pragma omp taskwait
#pragma omp target exit data map(from : a)
  MUST(a[0] == 2);
  expect("enter( alloc400 ) update( to40 ) target( submit ) exit( from400 delete0 ) ");

  char *memory = omp_target_alloc(64, 0);
  MUST(omp_target_memcpy(memory, a, 24, 0, 0, 0, HOST) == 0 && omp_target_memcpy(memory, memory, 8, 32, 0, 0, 0) == 0);
  MUST(omp_target_memcpy_async(b, memory, 4, 0, 32, HOST, 0, 0, NULL) == 0);
#pragma omp taskwait
  MUST(b[0] == 2 && omp_target_associate_ptr(a, memory, 64, 0, 0) == 0 && omp_target_disassociate_ptr(a, 0) == 0);
  omp_target_free(memory, 0);
  expect("alloc64 to24 from8 from4 associate64 disassociate0 delete0 ");
  MUST(length(1) > 0 && length(2) > 0 && length(3) > 0);
}

static void times(void) {
  region(0), expect(REGION);
  double before = omp_get_wtime();
  region(LONG);
  double after = omp_get_wtime();
  expect(REGION);
  /* The launch returned at once, so only the device can have told this length. */
  CHECK(length(3) > LONG / 4, "the kernel took %lu ns of %f s", length(3), after - before);
  MUST(translate_time(handle, kept[0].time) > before - 1e-4 && translate_time(handle, kept[6].time) < after + 1e-4);
  /* HPCToolkit takes the times for nanoseconds of the host's real time. */
  MUST(kept[3].time * 1e-9 > before - 1e-4 && end_of(&kept[3]) * 1e-9 < after + 1e-4);

  /* Copies of this size go in pieces, on several threads and queues. No link moves 1 TB/s. */
  size_t size = 64 << 20;
  u8 *large = malloc(size);
  memset(large, 1, size);
#pragma omp target map(tofrom : large[0 : size])
  large[size - 1] += ONE;
  MUST(large[size - 1] == 2);
  expect("target( alloc67108864 to67108864 submit from67108864 delete0 ) ");
  CHECK(length(2) > size / 1000 && length(4) > size / 1000, "the copies took %lu and %lu ns", length(2), length(4));
  free(large);
}

static void control(void) {
  region(0), expect(REGION);
  MUST(set_trace_ompt(handle, 1, ompt_callback_parallel_begin) == ompt_set_never);
  MUST(set_trace_ompt(handle, 1, ompt_callback_target_map_emi) == ompt_set_never && set_trace_ompt(handle, 1, 1000) == ompt_set_error);
  MUST(set_trace_ompt((void *)told, 1, 0) == ompt_set_error && !flush_trace((void *)told) && !start_trace(handle, NULL, NULL));
  MUST(get_record_type(NULL, 0) == ompt_record_invalid && !get_record_ompt(NULL, 0));

  is_expected = 0;
  MUST(pause_trace(handle, 1) && pause_trace(handle, 1));
  region(0), omp_target_free(omp_target_alloc(8, 0), 0), expect("");
  is_expected = 1;
  MUST(pause_trace(handle, 0));
  region(0);
  MUST(stop_trace(handle) && !lent);
  arrived(REGION);
  is_expected = 0;
  MUST(!pause_trace(handle, 0));
  region(0), expect("");

  MUST(start_trace(handle, on_request, on_complete) && set_trace_ompt(handle, 0, ompt_callback_target_data_op) == ompt_set_always);
  is_silent = 1;
  region(0), expect("target( submit ) ");
  MUST(set_trace_ompt(handle, 0, 0) == ompt_set_always);
  region(0), expect("");
  is_silent = 0, is_expected = 1;
  MUST(set_trace_ompt(handle, 1, 0) == ompt_set_always);
  region(0), expect(REGION);
}

static void *regions_and_copies(void *unused) {
  void *memory = omp_target_alloc(8, 0);
  for (long i = 0; i < 50; i++) {
    region(0);
    MUST(omp_target_memcpy(memory, &i, 8, 0, 0, 0, HOST) == 0);
    if (i % 10 == 0) MUST(flush_trace(handle));
  }
  omp_target_free(memory, 0);
  return NULL;
}
/* Several threads meet the device for the first time together, while the tool is slow to start. */
static void first(void) {
  pthread_t others[4];
  slow_to_start = 1;
  for (int i = 0; i < 4; i++) MUST(!pthread_create(&others[i], NULL, regions_and_copies, NULL));
  for (int i = 0; i < 4; i++) pthread_join(others[i], NULL);
  flush();
  MUST(count == 4 * (50 * 8 + 2));
  count = 0;
}

static void threads(void) {
  static int cells[4][25];
  region(0), expect(REGION);
#pragma omp parallel num_threads(4)
  {
    int *own = cells[omp_get_thread_num()];
    for (int i = 0; i < 25; i++) {
#pragma omp target nowait map(from : own[i : 1])
      own[i] = ONE;
    }
    regions_and_copies(NULL);
#pragma omp taskwait
    for (int i = 0; i < 25; i++) MUST(own[i] == 1);
  }
  flush();
  MUST(kernels() == 4 * 75);
  count = 0;
}

static void *one_region(void *unused) { return region(LONG), NULL; }
/* A stop waits for a construct that another thread has begun. */
static void stop(void) {
  int before = submits;
  pthread_t other;
  MUST(!pthread_create(&other, NULL, one_region, NULL));
  while (submits == before) usleep(100);
  MUST(stop_trace(handle) && !owed && !lent);
  arrived(REGION);
  pthread_join(other, NULL);
}

/* A thread that is in a construct at exit gets to finish it. */
static void outlasting(void) {
  region(0), expect(REGION);
  int before = submits;
  pthread_t other;
  MUST(!pthread_create(&other, NULL, one_region, NULL) && !pthread_detach(other));
  while (submits == before) usleep(100);
  kernels_at_exit = 1;
}

static void hard_pause(void) {
  region(0);
  MUST(omp_pause_resource(omp_pause_hard, 0) == 0 && !is_open);
  arrived(REGION);
  region(0), expect(REGION);
  MUST(openings == 2);
}

static void buffers(void) {
  region(0), expect(REGION);
  static const size_t sizes[] = {RECORD + 7, 2 * RECORD, 3 * RECORD - 1, 7 * RECORD, 1000};
  for (flushes_inside = 0; flushes_inside < 2; flushes_inside++)
    for (misalignment = 0; misalignment < 8; misalignment += 3)
      for (int i = 0; i < COUNT(sizes); i++) buffer_size = sizes[i], region(0), region(0), expect(REGION REGION);
  flushes_inside = misalignment = 0, buffer_size = 16 << 10;
}

static void native(void) {
  region(0), expect(REGION);
  MUST(set_trace_native(handle, 1, ompt_native_idleness) == ompt_set_never);
  MUST(set_trace_native(handle, 1, ompt_native_kernel_execution | ompt_native_driver) == ompt_set_sometimes);
  MUST(set_trace_native(handle, 1, ompt_native_data_motion_implicit) == ompt_set_always);
  int a = 0;
#pragma omp target data map(to : a)
  region(0);
  expect("enter( alloc4 to4 ) " REGION "exit( delete0 ) ");
  MUST(native_count == 3);
  for (int i = 0; i < 3; i++) {
    ompt_record_abstract_t *it = &natives[i].abstract;
    MUST(it->rclass == ompt_record_native_event && !strcmp(it->type, (const char *[]){"copy to device", "kernel", "copy to host"}[i]));
    MUST(it->start_time == kept[6 + i].time && it->end_time == end_of(&kept[6 + i]) && it->hwid != ompt_hwid_none);
    MUST(natives[i].id == kept[6 + i].record.target_kernel.host_op_id);
  }
  MUST(set_trace_native(handle, 0, 0xff) == ompt_set_sometimes);
  region(0), expect(REGION);
  MUST(native_count == 3);
}

/* A tool that has no room ends its trace, until it starts it again. */
static void refusal(void) {
  region(0), expect(REGION);
  for (int size = 0; size <= 50; size += 50) {
    int before = requests;
    is_expected = 0, buffer_size = size;
    region(0), region(0), expect("");
    MUST(requests == before + 1);
    is_expected = 1, buffer_size = 1000;
    MUST(start_trace(handle, on_request, on_complete));
    region(0), expect(REGION);
  }
}

static void unannounced(void) { region(0), expect(REGION); }

/* Nothing waits for these regions, and nothing flushes. */
static void unfinished(void) {
  static int cells[20];
  region(0), expect(REGION);
  for (int i = 0; i < COUNT(cells); i++) {
#pragma omp target nowait map(from : cells[i : 1])
    {
      volatile unsigned y = 0;
      for (int j = 0; j < LONG / 16; j++) y = y + 1;
      cells[i] = y;
    }
  }
  kernels_at_exit = COUNT(cells);
}

int main(int argc, char **argv) {
  static const struct { const char *name; void (*run)(void); } parts[] = {
      {"records", records}, {"times", times}, {"control", control}, {"first", first},
      {"threads", threads}, {"stop", stop}, {"pause", hard_pause}, {"buffers", buffers},
      {"native", native}, {"refusal", refusal}, {"unannounced", unannounced}, {"exit", unfinished},
      {"outlasting", outlasting}};
  watchdog();
  for (int i = 1; i < argc; i++) {
    int part = 0;
    while (strcmp(parts[part].name, argv[i])) MUST(++part < COUNT(parts));
    parts[part].run();
  }
  return 0;
}
