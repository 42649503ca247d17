/* OpenACC on the mock driver. */
#include "cases.h"
#include <acc_prof.h>
#include <openacc.h>

enum { N = 1000, LARGE = 3 << 20, PLENTY = 2 * MOCK_UNITS * MOCK_WARPS };
static int data[N];

static void add(int *array, int count, int amount, int queue) {
#pragma acc parallel loop copy(array[0 : count]) async(queue)
  for (int i = 0; i < count; i++) array[i] += amount;
}

static void a_warm_region_makes_nothing(void) {
  add(data, N, 1, acc_async_sync);
  struct mock before = mock;
  for (int round = 0; round < 500; round++) add(data, N, round % 3, acc_async_sync);
  ALL_ARE(data, N, 1 + 499);
  MUST(mock.allocations == before.allocations && mock.objects == before.objects && mock.launches == 501);

#pragma acc data copy(data)
  for (int round = 0; round < 3; round++) {
    long uploads = mock.uploads;
#pragma acc parallel loop
    for (int i = 0; i < N; i++) data[i]++;
    CHECK(LIBGOMP >= 13 || !round || mock.uploads == uploads, "unchanged arguments were uploaded");
  }
  ALL_ARE(data, N, 503);
}

/* More than goes through the plugin's pinned ring at once, with nothing that waits in between. */
static void an_upload_has_read_its_source(void) {
  enum { PARTS = 400 };
  static int back[PARTS][N];
  int *device = acc_malloc(sizeof back), *pinned;
  MUST(!cuMemHostAlloc((void **)&pinned, sizeof data, 0));
  for (int part = 0; part < PARTS; part++) {
    int *source = part == 399 || part == 398 ? pinned : data;
    for (int i = 0; i < N; i++) source[i] = part;
    acc_memcpy_to_device(device + part * N, source, sizeof data);
  }
  pinned[0] = -1;
  acc_memcpy_from_device(back, device, sizeof back);
  for (int part = 0; part < PARTS; part++) ALL_ARE(back[part], N, part);
}

/* The ring grows for these, and several threads fill it. */
static void longer_uploads_have_read_theirs(void) {
  enum { PARTS = 40, MOST = 600000 };
  int *device = acc_malloc(PARTS * MOST * sizeof(int)), *source = malloc(MOST * sizeof(int));
  for (int pass = 0; pass < 2; pass++)
    for (int part = 0; part < PARTS; part++) {
      size_t bytes = (part % 3 ? part * (MOST / PARTS) : part) * sizeof(int) + 1;
      if (pass) acc_memcpy_from_device(source, device + part * MOST, bytes);
      else fill(source, bytes, part), acc_memcpy_to_device(device + part * MOST, source, bytes);
      MUST(holds(source, bytes, part));
    }
}

/* The program may give the memory to MPI next, which waits for no stream. Nor do these reads. */
static void uploads_land_before_others_could_look(void) {
  enum { LONG = 100 * N };
  int *source = malloc(LONG * sizeof(int)), *device = acc_malloc(LONG * sizeof(int)), *theirs;
  for (int i = 0; i < LONG; i++) source[i] = 3;
  acc_memcpy_to_device(device, source, LONG * sizeof(int));
  ALL_ARE(device, LONG, 3);

  MUST(!cuMemAlloc_v2((void **)&theirs, sizeof data));
  acc_memcpy_to_device(theirs, source, sizeof data);
  ALL_ARE(theirs, N, 3);

  acc_memcpy_to_device(device, data, sizeof data);
  ALL_ARE(device, N, 0);

  int *mapped = acc_copyin(data, sizeof data);
  add(data, N, 1, 1);
  acc_memcpy_to_device(mapped, source, sizeof data);
  ALL_ARE(mapped, N, 3);
}

static void work_is_ordered_with_the_default_stream(void) {
  int *host = calloc(LARGE, sizeof(int)), *device = acc_create(host, LARGE * sizeof(int)), word;
  void *theirs;
  MUST(!cuStreamCreate(&theirs, 0));
  const int counts[] = {N, 100 * N, LARGE};
  for (int k = 0; k < 12; k++) {
    int count = counts[k % 3], queue = k / 3 == 1 ? 1 : acc_async_sync;
    void *stream = k / 3 == 2 ? theirs : NULL;
    cuMemsetD32Async(device, 7 + k, count, stream);
    if (k / 3 == 3) add(host, count, 0, 2);
    acc_update_self_async(host, count * sizeof(int), queue), acc_wait(queue);
    ALL_ARE(host, count, 7 + k);

    cuMemsetD32Async(device, 0, count, stream);
    acc_update_device_async(host, count * sizeof(int), queue);
    cuMemcpyDtoHAsync_v2(&word, device + count - 1, sizeof word, stream);
    CHECK(word == 7 + k, "round %d read %d", k, word);

    cuMemsetD32Async(device, 100, count, stream);
    add(host, count, k, queue);
    acc_update_self(host, count * sizeof(int));
    ALL_ARE(host, count, 100 + k);
  }
}

static void queues_run_in_order_and_wait_for_each_other(void) {
#pragma acc data copy(data)
  {
    add(data, N, 0, 1), add(data, N, 0, 2), acc_wait_all();
    mock.hold = 1;
    for (int step = 0; step < 3000; step++) {
      if (step == 500) {
        MUST(!acc_async_test(1) && acc_async_test(2));
        mock.hold = 0;
      }
#pragma acc parallel num_gangs(1) present(data) async(1) firstprivate(step)
      data[0] += data[0] == step;
    }
    acc_wait_async(1, 2);
#pragma acc parallel num_gangs(1) present(data) async(2)
    data[1] = data[0];
    while (!acc_async_test(2)) usleep(100);
    MUST(((int *)acc_deviceptr(data))[1] == 3000);
  }
}

static void callbacks_free_memory_without_a_wait(void) {
  size_t bytes = MOCK_MEMORY / 5, before = acc_get_property(0, acc_device_nvidia, acc_property_free_memory);
  char *block = malloc(bytes);
  for (int round = 0; round < 30; round++) {
#pragma acc parallel num_gangs(1) create(block[0 : bytes]) async(round % 3)
    block[bytes - 1] = 1;
  }
  acc_wait_all();
  MUST(before - acc_get_property(0, acc_device_nvidia, acc_property_free_memory) < 1 << 16);
}

static void freed_memory_outlasts_the_queues(void) {
  int *first = acc_malloc(sizeof data);
#pragma acc parallel loop deviceptr(first) async(1)
  for (int i = 0; i < N; i++) first[i] = 1;
  acc_free(first);
  int *second = acc_malloc(sizeof data);
  acc_memcpy_to_device_async(second, data, sizeof data, 2);
  acc_wait(2), acc_wait(1);
  ALL_ARE(second, N, 0);
}

/* The program has not ordered its two queues, which is harmless with GCC's plugin. */
static void a_mapping_that_ends_on_one_queue_outlasts_the_others(void) {
  static int other[N];
  acc_create(data, sizeof data);
  int *device = acc_deviceptr(data);
  mock.hold = 1;
#pragma acc parallel loop deviceptr(device) async(1)
  for (int i = 0; i < N; i++) device[i] = 1;
  acc_delete_async(data, sizeof data, 2), acc_wait(2);
  acc_copyin_async(other, sizeof other, 2);
  acc_wait(2), mock.hold = 0, acc_wait(1);
  ALL_ARE((int *)acc_deviceptr(other), N, 0);
}

static void a_region_ends_behind_the_programs_work(void) {
  int *device = acc_copyin(data, sizeof data), *theirs;
  void *stream;
  MUST(!cuStreamCreate(&stream, 1) && !cuMemAlloc_v2((void **)&theirs, sizeof data) && !cuMemsetD32Async(theirs, 7, N, stream));
  mock.capture = MOCK_THREAD_LOCAL;
  add(data, N, 1, acc_async_sync);
  ALL_ARE(theirs, N, 7);
  MUST(device[0] == 1 && !mock.spoilt);
}

static void a_queue_is_a_stream(void) {
  int *device = acc_copyin(data, sizeof data);
  void *mine;
  add(data, N, 1, 1);
  MUST(!cuStreamSynchronize(acc_get_cuda_stream(1)) && device[0] == 1);
  cuMemsetD32Async(device, 5, N, acc_get_cuda_stream(1));
  acc_wait(1);
  MUST(device[0] == 5);

  add(data, N, 1, 1);
  MUST(!cuStreamCreate(&mine, 1) && acc_set_cuda_stream(1, mine) && acc_get_cuda_stream(1) == mine && device[0] == 6);
  acc_update_device(data, sizeof data);
  add(data, N, 20, 1);
  MUST(!cuStreamSynchronize(mine));
  acc_update_self(data, sizeof data);
  ALL_ARE(data, N, 20);

  add(data, N, 1, 2);
  MUST(acc_set_cuda_stream(3, acc_get_cuda_stream(2)) && acc_set_cuda_stream(2, mine));
  add(data, N, 1, 3);
  acc_shutdown(acc_device_nvidia);
  CHECK(mock.objects == 1, "%ld objects are left, and not just the program's stream", mock.objects);
}

static void nest(int workers) {
#pragma acc parallel loop gang worker vector copy(data) num_workers(workers)
  for (int i = 0; i < N; i++) data[i]++;
}
static void nest_long_vectors(int workers) {
#pragma acc parallel loop gang worker vector copy(data) num_workers(workers) vector_length(64)
  for (int i = 0; i < N; i++) data[i]++;
}
static void open_nest(void) {
#pragma acc parallel loop gang worker vector copy(data)
  for (int i = 0; i < N; i++) data[i]++;
}
#define SHAPE_IS(gangs, workers, vector)                                       \
  CHECK(mock.blocks == (gangs) && mock.threads[1] == (workers) && mock.threads[0] == (vector), "%u x %u x %u", mock.blocks, mock.threads[1], mock.threads[0])

static void open_dimensions_fill_the_device(void) {
  open_nest();
  SHAPE_IS(PLENTY, MOCK_WARPS, 32);
  nest_long_vectors(3);
  SHAPE_IS(PLENTY, 3, 64);
}
static void the_environment_gives_dimensions(void) {
  for (int round = 0; round < 10; round++) {
    mock.block_us = MOCK_COSTLY, open_nest();
    SHAPE_IS(40, 3, 32);
  }
}
static void too_many_threads(void) { nest(MOCK_WARPS + 1); }
static void too_many_barriers(void) { nest_long_vectors(16); }

/* Each gang costs time. The tuner needs two launches to start, six to halve the gangs, and two to check. */
static void gangs_end_at(unsigned few) {
  const int queues[] = {acc_async_sync, 1};
  mock.block_us = MOCK_COSTLY;
  for (int at = 0; at < COUNT(queues); at++)
    for (int round = 0; round < 20; round++) {
      add(data, N, 1, queues[at]), acc_wait(queues[at]);
      if (round < 2 || round >= 10) SHAPE_IS(round < 2 ? PLENTY : few, 1, 32);
    }
  ALL_ARE(data, N, 40);
}
static void costly_gangs_are_cut(void) { gangs_end_at(MOCK_UNITS); }
static void gangs_stay(void) { gangs_end_at(PLENTY); }

static char heard[100];
static void listen(acc_prof_info *about, acc_event_info *event, acc_api_info *api) {
  static const char letters[acc_ev_last] = {[acc_ev_alloc] = 'a', [acc_ev_free] = 'f', [acc_ev_enqueue_launch_start] = 'L',
      [acc_ev_enqueue_launch_end] = 'l', [acc_ev_enqueue_upload_start] = 'U', [acc_ev_enqueue_upload_end] = 'u'};
  char letter = letters[about->event_type];
  if (!letter) return;
  heard[strlen(heard)] = letter;
  MUST(event->event_type == about->event_type && api->device_api == acc_device_api_cuda);
  acc_launch_event_info *launch = &event->launch_event;
  if (letter == 'a') MUST(event->data_event.valid_bytes == _ACC_DATA_EVENT_INFO_VALID_BYTES && event->data_event.device_ptr);
  if (letter == 'L') launch->tool_info = heard;
  if (letter != 'l') return;
  MUST(launch->tool_info == heard && launch->valid_bytes == _ACC_LAUNCH_EVENT_INFO_VALID_BYTES);
  MUST(!strncmp(launch->kernel_name, "nest$_omp_fn$", 13));
  SHAPE_IS(launch->num_gangs, launch->num_workers, launch->vector_length);
}
static void a_profiler_hears_of_each_step(void) {
  acc_init(acc_device_nvidia);
  for (acc_event_t event = acc_ev_alloc; event < acc_ev_wait_start; event++) acc_prof_register(event, listen, acc_reg);
  nest(2), nest(2);
  CHECK(!strcmp(heard, LIBGOMP >= 13 ? "aLlfaLlf" : "aaUuLlffaaUuLlff"), "%s", heard);
}

static void *on_second_device(void *unused) {
  int device;
  acc_set_device_num(0, acc_device_nvidia);
  add(data, N, 1, acc_async_sync);
  acc_set_device_num(1, acc_device_nvidia);
  add(data, N, 1, 4), acc_wait(4);
  MUST(!cuCtxGetDevice(&device) && device == 1 && *(int *)acc_get_current_cuda_device() == 1);
  return NULL;
}
static void a_shutdown_releases_everything(void) {
  for (int life = 1; life <= 3; life++) {
    pthread_t thread;
    acc_init(acc_device_nvidia);
    MUST(acc_get_num_devices(acc_device_nvidia) == 2 && acc_malloc(100));
    MUST(!pthread_create(&thread, NULL, on_second_device, NULL) && !pthread_join(thread, NULL));
    add(data, N, 1, 1);
    acc_shutdown(acc_device_nvidia);
    ALL_ARE(data, N, 3 * life);
    CHECK(!mock.objects && !mock.primary_users, "%ld objects are left", mock.objects);
  }
}

static void the_programs_context_is_shared(void) {
  void *context, *current;
  int *theirs;
  MUST(!cuCtxCreate_v2(&context, 0, 0) && !cuMemAlloc_v2((void **)&theirs, sizeof data));
  acc_map_data(data, theirs, sizeof data);
  acc_update_device(data, sizeof data);
  add(data, N, 3, acc_async_sync);
  MUST(theirs[N - 1] == 3 && acc_get_current_cuda_context() == context && !mock.primary_users);
  acc_unmap_data(data);
  acc_shutdown(acc_device_nvidia);
  MUST(!cuCtxGetCurrent(&current) && current == context && mock.objects == 1);
}

static void properties(void) {
#define TEXT_IS(property, want) MUST(!strcmp(acc_get_property_string(1, acc_device_nvidia, acc_property_##property), want))
  TEXT_IS(name, "Mock GPU");
  TEXT_IS(vendor, "Nvidia");
  TEXT_IS(driver, "CUDA Driver 12.4");
#define NUMBER(property) acc_get_property(0, acc_device_nvidia, acc_property_##property)
  size_t before = NUMBER(free_memory);
  void *block = acc_malloc(4096);
  MUST(NUMBER(memory) == MOCK_MEMORY && NUMBER(free_memory) == before - 4096);
  acc_free(block);
  MUST(NUMBER(free_memory) == before);
}

static void say_links(void) {
  mock.refusals = !!getenv("REFUSE");
  add(data, N, 1, acc_async_sync);
  printf("%ld launches, %ld links, level %ld\n", mock.launches, mock.links, mock.optimisation);
}
static void fault(void) { mock.fault = atoi(getenv("FAULT") ?: "700"), nest(1); }
static void fault_at_exit(void) {
  acc_copyin(data, sizeof data);
  mock.hold = 1, mock.fault = 700, add(data, N, 1, 1), mock.hold = 0;
}
static void queued_fault(void) { fault_at_exit(), acc_wait(1); }

CASES(CASE(a_warm_region_makes_nothing), CASE(an_upload_has_read_its_source), CASE(work_is_ordered_with_the_default_stream),
      CASE(queues_run_in_order_and_wait_for_each_other), CASE(callbacks_free_memory_without_a_wait), CASE(freed_memory_outlasts_the_queues),
      CASE(a_queue_is_a_stream), CASE(open_dimensions_fill_the_device), CASE(the_environment_gives_dimensions), CASE(too_many_threads),
      CASE(too_many_barriers), CASE(costly_gangs_are_cut), CASE(gangs_stay), CASE(a_profiler_hears_of_each_step),
      CASE(a_shutdown_releases_everything), CASE(the_programs_context_is_shared), CASE(properties), CASE(say_links), CASE(fault),
      CASE(fault_at_exit), CASE(queued_fault), CASE(longer_uploads_have_read_theirs), CASE(uploads_land_before_others_could_look),
      CASE(a_mapping_that_ends_on_one_queue_outlasts_the_others), CASE(a_region_ends_behind_the_programs_work))
