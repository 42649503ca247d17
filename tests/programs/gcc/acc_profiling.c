/* A profiling tool hears of each allocation, free and launch, whether or not memory was pooled, with
   the shape that the kernel really had. */
#include "acc.h"
#include <acc_prof.h>
#include <stddef.h>

static int heard[acc_ev_last];
static acc_event_info last[acc_ev_last];
static long last_queue;

static void listen(acc_prof_info *about, acc_event_info *event, acc_api_info *api) {
  acc_event_t type = about->event_type;
  int is_launch = type == acc_ev_enqueue_launch_start || type == acc_ev_enqueue_launch_end;
  CHECK(event->event_type == type && about->device_type == acc_device_nvidia, "event %d", type);
  CHECK(api->device_api == acc_device_api_cuda, "event %d", type);
  CHECK(event->other_event.valid_bytes == (is_launch ? _ACC_LAUNCH_EVENT_INFO_VALID_BYTES : _ACC_DATA_EVENT_INFO_VALID_BYTES),
        "event %d has %d bytes", type, event->other_event.valid_bytes);
  /* What a tool leaves at the start of a pair, it finds at the end. */
  if (type == acc_ev_enqueue_launch_start || type == acc_ev_enqueue_upload_start) {
    MUST(heard[type] == heard[type + 1] && !event->other_event.tool_info);
    event->other_event.tool_info = &heard[type];
  }
  if (type == acc_ev_enqueue_launch_end || type == acc_ev_enqueue_upload_end)
    MUST(heard[type - 1] == heard[type] + 1 && event->other_event.tool_info == &heard[type - 1]);
  if (is_launch) last_queue = about->async;
  heard[type]++, last[type] = *event;
}

static void subscribe(acc_prof_reg change) {
  const acc_event_t types[] = {acc_ev_alloc, acc_ev_free, acc_ev_enqueue_launch_start, acc_ev_enqueue_launch_end,
                               acc_ev_enqueue_upload_start, acc_ev_enqueue_upload_end};
  for (size_t i = 0; i < COUNT(types); i++) change(types[i], listen, acc_reg);
}

static void launched(int launches, int queue, size_t gangs, size_t workers, size_t vector) {
  MUST(heard[acc_ev_enqueue_launch_start] == launches && heard[acc_ev_enqueue_launch_end] == launches && last_queue == queue);
  for (int type = acc_ev_enqueue_launch_start; type <= acc_ev_enqueue_launch_end; type++) {
    acc_launch_event_info *launch = &last[type].launch_event;
    CHECK(!strncmp(launch->kernel_name, "main$_omp_fn$", 13), "%s", launch->kernel_name);
    CHECK(launch->num_gangs == gangs && launch->num_workers == workers && launch->vector_length == vector,
          "launch %d: %zu x %zu x %zu", launches, launch->num_gangs, launch->num_workers, launch->vector_length);
    MUST(launch->parent_construct == acc_construct_parallel && launch->implicit);
  }
}

int main(void) {
  int launches = 0, cells[1000], gangs;
  need_device();
  subscribe(acc_prof_register);
  for (int round = 1; round <= 3; round++) {
    void *block = acc_malloc(1234);
    acc_data_event_info *made = &last[acc_ev_alloc].data_event;
    MUST(heard[acc_ev_alloc] == round && made->device_ptr == block && made->bytes == 1234);
    acc_free(block);
    MUST(heard[acc_ev_free] == round && last[acc_ev_free].data_event.device_ptr == block);
  }

  for (int round = 0; round < 40; round++) {
    int allocations = heard[acc_ev_alloc];
#pragma acc parallel loop gang vector copyout(cells, gangs)
    for (int i = 0; i < 1000; i++) cells[i] = ONE, gangs = __builtin_goacc_parlevel_size(0);
    launched(++launches, acc_async_sync, gangs, 1, 32);
    MUST(cells[999] == 1 && heard[acc_ev_alloc] > allocations && heard[acc_ev_alloc] == heard[acc_ev_free]);
  }
#if __GNUC__ < 13
  /* libgomp 12 leaves it to the plugin to upload a kernel's arguments, and to report that. */
  acc_data_event_info *upload = &last[acc_ev_enqueue_upload_end].data_event;
  if (!dlsym(RTLD_DEFAULT, "omp_get_mapped_ptr"))
    MUST(heard[acc_ev_enqueue_upload_end] == launches && upload->bytes == 2 * sizeof(void *) && upload->device_ptr);
#endif

#pragma acc parallel loop gang worker vector num_gangs(3) num_workers(4) vector_length(32) copy(cells) async(6)
  for (int i = 0; i < 1000; i++) cells[i] += ONE;
  launched(++launches, 6, 3, 4, 32);
  acc_wait(6);
  MUST(cells[0] == 2 && cells[999] == 2);

  subscribe(acc_prof_unregister);
  need_device();
  MUST(heard[acc_ev_enqueue_launch_start] == launches);
  return 0;
}
