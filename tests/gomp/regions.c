/* The copies and waits that a region saves, and the cases in which it must not. It is built for OpenMP
   and for OpenACC. It has no barrier, which would keep nowait regions outside a team from being queued. */
#define _GNU_SOURCE
#include "cases.h"
#define PRAGMA_(...) _Pragma(#__VA_ARGS__)
#define PRAGMA(...) PRAGMA_(__VA_ARGS__)
#ifdef _OPENACC
#include <openacc.h>
#define REGION(...) PRAGMA(acc parallel num_gangs(1) copy(__VA_ARGS__))
#define HOLD(array) PRAGMA(acc enter data copyin(array))
#define LET_GO(array) PRAGMA(acc exit data delete(array))
#define UPDATE(array) PRAGMA(acc update self(array))
#define WITH_ADDRESS(pointer) PRAGMA(acc host_data use_device(pointer))
#else
#define REGION(...) PRAGMA(omp target map(tofrom : __VA_ARGS__))
#define HOLD(array) PRAGMA(omp target enter data map(to : array))
#define LET_GO(array) PRAGMA(omp target exit data map(release : array))
#define UPDATE(array) PRAGMA(omp target update from(array))
#define WITH_ADDRESS(pointer) PRAGMA(omp target data use_device_ptr(pointer))
#endif
#define IS_WRAPPED getenv("LD_PRELOAD")

enum { N = 100, LONG = 6000, THREADS = 4 };
static int first[N], second[N], *second_on_device;

static void add_to_first(void) {
  REGION(first, second)
  for (int i = 0; i < N; i++) first[i] += 1 + (second[i] < 0);
}

static int *on_device(int *pointer) {
  int *found;
  WITH_ADDRESS(pointer)
  found = pointer;
  return found;
}

static void *call(void *function) { return ((void (*)(void))function)(), NULL; }
static void on_another_thread(void (*function)(void)) {
  pthread_t thread;
  MUST(!pthread_create(&thread, NULL, call, function) && !pthread_join(thread, NULL));
}

/* The upload and the block have the very sizes that a block of two argument words would have. */
static void data_is_not_taken_for_arguments(void) {
  for (int round = 0; round < 3; round++) {
    double in[2] = {round, 2.5}, out[3];
#ifdef _OPENACC
#pragma acc parallel num_gangs(1) copyout(out) copyin(in)
#else
#pragma omp target map(from : out) map(to : in)
#endif
    out[0] = out[1] = out[2] = in[0] + in[1];
    MUST(out[2] == round + 2.5);
  }
}

static void results_share_a_download(void) {
  static int a[LONG], b[LONG], c[LONG], d[LONG], large[5 * LONG];
  add_to_first();
  struct mock before = mock;
  add_to_first();
  long downloads = mock.downloads - before.downloads, waits = mock.waits - before.waits;
  CHECK(!IS_WRAPPED || (downloads == 1 && waits <= 2), "%ld downloads and %ld waits for a stream", downloads, waits);
  ALL_ARE(first, N, 2);

  for (int round = 1; round <= 3; round++) {
    REGION(a, b, first, large, c, second, d)
    for (int i = 0; i < 5 * LONG; i++) {
      large[i] += i;
      if (i < LONG) a[i] += i + 1, b[i] += i + 2, c[i] += i + 3, d[i] += i + 4;
      if (i < N) first[i] = second[i] = round;
    }
    for (int i = 0; i < LONG; i++) MUST(a[i] == round * (i + 1) && b[i] == a[i] + round && c[i] == b[i] + round && d[i] == c[i] + round);
    for (int i = 0; i < 5 * LONG; i++) MUST(large[i] == round * i);
    ALL_ARE(first, N, round);
    ALL_ARE(second, N, round);
  }
}

/* The mock's device memory is the host's, so a plain store stands for cuBLAS or MPI. */
static void write_second(void) {
  for (int i = 0; i < N; i++) second_on_device[i] = 7;
}
static void hold_second(void) {
  HOLD(second)
  second_on_device = on_device(second);
}
static void borrow_second(void) {
  hold_second(), write_second();
  LET_GO(second)
}

/* The other thread comes and goes between the kernel's end and the region's downloads. */
static void let_another_borrow(void) { on_another_thread(borrow_second); }
static void another_threads_write_comes_back(void) {
  add_to_first();
  mock.after_device_wait = let_another_borrow, add_to_first();
  ALL_ARE(first, N, 2);
  ALL_ARE(second, N, 7);
}

/* The region reads the array with its other result, but does not end its mapping. */
static void let_another_hold(void) { on_another_thread(hold_second); }
static void a_later_update_sees_a_later_write(void) {
  static int third[N];
  add_to_first();
  mock.after_device_wait = let_another_hold;
  REGION(first, second, third)
  first[0] = second[0] = third[0] = 3;
  write_second();
  UPDATE(second)
  MUST(first[0] == 3 && third[0] == 3);
  ALL_ARE(second, N, 7);
}

/* Nothing on the mock runs until it is waited for, so the upload is still queued at the launch. */
static int way;
static void look_at_second(void) {
#ifdef _OPENACC
  void *acc_pcopyin_(void *, size_t) __asm__("acc_pcopyin"), *acc_pcreate_(void *, size_t) __asm__("acc_pcreate");
  void *(*const mappers[])(void *, size_t) = {acc_copyin, acc_present_or_copyin, acc_pcopyin_, acc_create, acc_present_or_create, acc_pcreate_};
  acc_set_device_num(0, acc_device_nvidia);
  int *device = way == 0 ? on_device(second) : way == 1 ? acc_deviceptr(second) : mappers[way - 2](second, sizeof second);
  ALL_ARE(device, N, way + 10);
  if (way > 1) acc_delete(second, sizeof second);
#else
  /* libgomp 12 lacks the routine, so it is looked up as the dynamic loader would for a newer program. */
  int *(*mapped)(void *, int) = dlvsym(RTLD_DEFAULT, "omp_get_mapped_ptr", "OMP_5.1.1");
  int *device = way % 2 && LIBGOMP >= 13 ? mapped(second, 0) : on_device(second);
  ALL_ARE(device, N, way + 10);
#endif
}
static void let_another_look(void) { on_another_thread(look_at_second); }
static void an_address_is_given_out_behind_the_upload(void) {
  add_to_first();
  for (way = 0; way < 8; way++) {
    for (int i = 0; i < N; i++) second[i] = way + 10;
    mock.before_launch = let_another_look, add_to_first();
    MUST(!mock.before_launch);
  }

  /* It does not wait for the kernel, which may be waiting for this thread. */
  pthread_t thread;
  long launches = mock.launches;
  mock.hold = 1;
  MUST(!pthread_create(&thread, NULL, call, add_to_first));
  while (mock.launches == launches) usleep(100);
  MUST(on_device(second)[0] == 17);
  mock.hold = 0, pthread_join(thread, NULL);
}

/* The call keeps the kernel from being a leaf, whose arguments would need no memory. */
#pragma acc routine seq
__attribute__((noipa)) static int one(void) { return 1; }
static void add_to(int *array) {
  REGION(array[0 : N])
  for (int i = 0; i < N; i++) array[i] += one();
}
static void arguments_are_uploaded_once(void) {
  static int arrays[40][N];
  HOLD(arrays)
  for (int round = 0; round < 4; round++) {
    long uploads = mock.uploads;
    for (int i = 0; i < 3; i++) add_to(arrays[i]);
    MUST(!IS_WRAPPED || round < 2 || mock.uploads == uploads);
  }
  /* There are more of these than are kept. */
  for (int round = 0; round < 3; round++)
    for (int i = 0; i < 40; i++) add_to(arrays[i]);
  UPDATE(arrays)
  for (int k = 0; k < 40; k++) ALL_ARE(arrays[k], N, k < 3 ? 7 : 3);
}

static void *count_up(void *argument) {
  int me = (long)argument, *device = on_device(first), *theirs;
  void *stream;
  MUST(!cuStreamCreate(&stream, 1) && !cuMemAlloc_v2((void **)&theirs, sizeof(int)));
  for (int round = 1; round <= 40; round++) {
    MUST(!cuMemsetD32Async(theirs, round, 1, stream));
    REGION(first)
    first[me] = round;
    MUST(device[me] == round && *theirs == round);
  }
  return NULL;
}
static void *context;
static void *count_up_in_context(void *argument) { return cuCtxSetCurrent(context), count_up(argument); }
/* Threads share their waits for the device. Each region still ends behind its kernel and the thread's own stream. */
static void threads_end_behind_their_kernels(void) {
  pthread_t threads[THREADS];
  HOLD(first)
  MUST(!cuCtxGetCurrent(&context));
  for (long i = 0; i < THREADS; i++) MUST(!pthread_create(&threads[i], NULL, count_up_in_context, (void *)i));
  for (long i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
}

#define COMMON_CASES                                                           \
  CASE(data_is_not_taken_for_arguments), CASE(results_share_a_download), CASE(another_threads_write_comes_back), CASE(a_later_update_sees_a_later_write), \
  CASE(an_address_is_given_out_behind_the_upload), CASE(arguments_are_uploaded_once), CASE(threads_end_behind_their_kernels)

#ifdef _OPENACC
static void download_on_own_stream(void) {
  void *stream;
  acc_set_device_num(0, acc_device_nvidia);
  MUST(!cuStreamCreate(&stream, 1) && acc_set_cuda_stream(1, stream));
  acc_update_self_async(second, sizeof second, 1), acc_wait(1);
  ALL_ARE(second, N, 5);
}
static void let_another_download(void) { on_another_thread(download_on_own_stream); }
static void the_programs_stream_starts_behind_the_upload(void) {
  add_to_first();
  acc_get_cuda_stream(1), acc_wait(1);
  for (int i = 0; i < N; i++) second[i] = 5;
  mock.before_launch = let_another_download, add_to_first();
}

CASES(COMMON_CASES, CASE(the_programs_stream_starts_behind_the_upload))
#else
static void add_later(int amount) {
#pragma omp target nowait
  first[0] += amount;
}

static void add_one_later(void) { add_later(1); }

static void a_nowait_region_ends_where_its_task_is_waited_for(void) {
  HOLD(first)
  int *device = on_device(first);
  long uploads = mock.uploads;
#pragma omp taskgroup
  mock.hold = 1, add_later(1), mock.hold = 0;
  MUST(device[0] == 1);

  mock.hold = 1, add_later(10), add_later(100), mock.hold = 0;
  long waits = mock.device_waits;
#pragma omp taskwait
  MUST(device[0] == 111 && mock.device_waits == waits + 1 && mock.uploads == uploads);

#pragma omp parallel num_threads(3)
#pragma omp master
  mock.hold = 1, add_later(1000), mock.hold = 0;
  MUST(device[0] == 1111);

  /* A thread that does not wait leaves only so many tasks. */
#pragma omp parallel num_threads(1)
  {
    for (int i = 0; i < 4097; i++) add_later(1);
    MUST(device[0] == 1111 + 4097);
  }

  on_another_thread(add_one_later);
  MUST(device[0] == 1112 + 4097);
}

static void a_nowait_region_brings_its_results_back(void) {
  add_to_first(), add_later(1);
  MUST(first[0] == 2);
  HOLD(first)
#pragma omp target nowait map(always, from : first)
  first[0] += 5;
  MUST(first[0] == 7);
  add_later(1);
  UPDATE(first)
  MUST(first[0] == 8);
}

static void a_cancelled_group_has_waited(void) {
  HOLD(first)
  int *device = on_device(first);
#pragma omp parallel num_threads(1)
  {
    add_later(1);
#pragma omp cancel parallel
  }
  MUST(device[0] == 1);
}

static void a_final_task_has_waited(void) {
  HOLD(first)
  int *device = on_device(first);
#pragma omp task final(1)
  {
    add_later(1);
    MUST(device[0] == 1);
  }
}

static void nowait_fault(void) {
  HOLD(first)
  mock.fault = 700, add_later(1);
#pragma omp target nowait
  first[1]++;
  if (getenv("THEN")) add_to_first();
#pragma omp taskwait
}

CASES(COMMON_CASES, CASE(a_nowait_region_ends_where_its_task_is_waited_for), CASE(a_nowait_region_brings_its_results_back),
      CASE(a_cancelled_group_has_waited), CASE(a_final_task_has_waited), CASE(nowait_fault))
#endif
