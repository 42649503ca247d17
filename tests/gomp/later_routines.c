/* The routines that libgomp 15 and 16 add. This is built by GCC 12, so it looks them up by name. */
#include "cases.h"
#include <openacc.h>

/* A search of the whole program would find those that Outboard has for clang. */
#define ROUTINE(type, name) ((type(*)())dlsym(dlopen("libgomp.so.1", RTLD_LAZY), #name))
enum { N = 1000 };

static void devices_have_their_uuids(void) {
  const char *second = "GPU-01010101-0101-0101-0101-010101010101";
  MUST(!strcmp(ROUTINE(char *, omp_get_uid_from_device)(0), "GPU-00000000-0000-0000-0000-000000000000"));
  MUST(!strcmp(ROUTINE(char *, omp_get_uid_from_device)(1), second) && ROUTINE(int, omp_get_device_from_uid)(second) == 1);
}

/* Interop objects */

enum { TARGET = 1, TARGETSYNC = 2, CUDA = 1, CUDA_DRIVER = 2, HIP = 5 };
enum { RUNTIME_ID = -1, RUNTIME_NAME = -2, VENDOR = -3, VENDOR_NAME = -4, NUMBER = -5, PLATFORM = -6, DEVICE = -7, CONTEXT = -8, STREAM = -9 };
enum { NO_VALUE = 1, IS_INTEGER = -3, IS_POINTER = -4, IS_STRING = -5 };
static int code;
#define INTEGER(object, property) ROUTINE(intptr_t, omp_get_interop_int)(object, property, &code)
#define POINTER(object, property) ROUTINE(void *, omp_get_interop_ptr)(object, property, &code)
#define STRING(object, property) ROUTINE(char *, omp_get_interop_str)(object, property, &code)
#define TYPE_IS(object, property, type) !strcmp(ROUTINE(char *, omp_get_interop_type_desc)(object, property), type)

static void *interop_init(int device, int kind, const char *preferences) {
  void *object, *place = &object;
  ROUTINE(void, GOMP_interop)(device, 1, &place, &kind, &preferences, 0, NULL, 0, NULL, 0, NULL);
  return object;
}
static void interop_use(void *object) { ROUTINE(void, GOMP_interop)(0, 0, NULL, NULL, NULL, 1, &object, 0, NULL, 0, NULL); }
static void interop_destroy(void *object) {
  ROUTINE(void, GOMP_interop)(0, 0, NULL, NULL, NULL, 0, NULL, 1, (void *[]){&object}, 0, NULL);
}

static void an_interop_object_has_cudas_handles(void) {
  void *object = interop_init(1, TARGET, NULL), *context;
  MUST(INTEGER(object, RUNTIME_ID) == CUDA && !code && !strcmp(STRING(object, RUNTIME_NAME), "cuda") && !code);
  MUST(INTEGER(object, VENDOR) == 11 && !strcmp(STRING(object, VENDOR_NAME), "nvidia"));
  MUST(INTEGER(object, NUMBER) == 1 && INTEGER(object, DEVICE) == 1 && TYPE_IS(object, DEVICE, "int"));
  for (int *absent = (int[]){PLATFORM, CONTEXT, STREAM, 0}; *absent; absent++) MUST(!POINTER(object, *absent) && code == NO_VALUE);
  MUST(!POINTER(object, DEVICE) && code == IS_INTEGER && !INTEGER(object, VENDOR_NAME) && code == IS_STRING);
  MUST(ROUTINE(intptr_t, omp_get_interop_int)(object, VENDOR, NULL) == 11 && TYPE_IS(object, CONTEXT, "N/A"));
  interop_use(object), interop_destroy(object);

  /* {fr("sycl"), attr("ompx_a", "ompx_b")}, {attr("ompx_c")}, {fr("cuda_driver")}, {fr("hip")} */
  object = interop_init(1, TARGET | TARGETSYNC, "\200\4\200ompx_a\0ompx_b\0\0\200\200ompx_c\0\0\200\2\200\0\200\5\200\0");
  interop_use(object);
  MUST(INTEGER(object, RUNTIME_ID) == CUDA_DRIVER && !cuDevicePrimaryCtxRetain(&context, 1) && POINTER(object, CONTEXT) == context);
  MUST(!STRING(object, CONTEXT) && code == IS_POINTER && TYPE_IS(object, CONTEXT, "CUcontext") && TYPE_IS(object, STREAM, "CUstream"));
  MUST(POINTER(object, STREAM) && INTEGER(object, STREAM) == (intptr_t)POINTER(object, STREAM));
  MUST(INTEGER(interop_init(0, TARGET, "\200\5\200\0"), RUNTIME_ID) == HIP && INTEGER(interop_init(0, TARGET, "\200\3\200\0"), RUNTIME_ID) == CUDA);
}

static void an_interop_stream_is_waited_for_and_destroyed(void) {
  int *device = omp_target_alloc(N * sizeof(int), 0);
  long objects = 0;
  for (int round = 1; round < 20; round++) {
    void *object = interop_init(0, TARGETSYNC, NULL), *stream = POINTER(object, STREAM);
    MUST(stream && !cuMemsetD32Async(device, round, N, stream));
    interop_use(object);
    ALL_ARE(device, N, round);
    MUST(!cuMemsetD32Async(device, -round, N, stream));
    interop_destroy(object);
    ALL_ARE(device, N, -round);
    MUST(round == 1 || mock.objects == objects);
    objects = mock.objects;
  }
}

static void an_interop_object_outlasts_a_shutdown(void) {
  acc_init(acc_device_nvidia);
  void *object = interop_init(0, TARGETSYNC, NULL);
  acc_shutdown(acc_device_nvidia);
  MUST(!mock.objects);
  interop_use(object), interop_destroy(object);
}

/* Fills and copies */

#define MEMSET(memory, value, len) ROUTINE(void *, omp_target_memset)(memory, value, (size_t)(len), 0)

static void a_fill_lands_behind_earlier_work(void) {
  u8 *device = omp_target_alloc(4 * N, 0);
  MUST(!cuMemsetD32Async(device, 0x07070707, N, NULL) && MEMSET(device + 1, 0x1fe, 4 * N - 3) == device + 1);
  MUST(device[0] == 7 && device[4 * N - 2] == 7);
  ALL_ARE(device + 1, 4 * N - 3, 0xfe);
}
static void fill_past_the_end(void) { MEMSET(omp_target_alloc(N, 0), 0, N + 1); }

static void a_copy_on_the_device_keeps_its_place_in_the_queue(void) {
  static int word;
  acc_copyin_async(&word, sizeof word, 1);
  for (size_t count = N; count < 4 << 20; count *= 3000) {
    int *from = acc_malloc(4 * count), *to = memset(acc_malloc(4 * count), 0, 4 * count);
    MUST(!cuMemsetD32Async(from, 5, count, acc_get_cuda_stream(1)));
    ROUTINE(void, acc_memcpy_device_async)(to, from, 4 * count, 1);
    MUST(!cuMemsetD32Async(from, 6, count, acc_get_cuda_stream(1)) && !to[0]);
    acc_wait(1);
    ALL_ARE(to, count, 5);
    ROUTINE(void, acc_memcpy_device)(to, from, 4 * count);
    ALL_ARE(to, count, 6);
  }
}

/* Managed and page-locked memory */

enum { MANAGED_SPACE = 200, PINNED_ALLOCATOR = 200, MANAGED_ALLOCATOR = 201 };
#define REACHES(device, start, len) ROUTINE(int, omp_target_is_accessible)(start, (size_t)(len), device)

static void is_pooled_and_reached(omp_allocator_handle_t allocator, enum mock_memory kind) {
  int *memory = omp_alloc(N * sizeof(int), allocator), *other;
  MUST(mock_kind_of(memory) == kind && REACHES(0, memory, N * sizeof(int)) && REACHES(1, memory, N * sizeof(int)));
  MUST(!REACHES(0, memory, MOCK_MEMORY));
  omp_free(omp_alloc(64, allocator), allocator);
  long allocations = mock.allocations;
  for (int round = 0; round < 20; round++) omp_free(omp_alloc(64, allocator), allocator);
  CHECK(mock.allocations == allocations, "%ld more allocations", mock.allocations - allocations);

  /* The program's own work may still be using what it frees. */
  void *stream;
  omp_target_free(omp_target_alloc(8, 0), 0);
  MUST(!cuStreamCreate(&stream, 1) && !cuMemsetD32Async(memory, 9, N, stream));
  omp_set_default_device(1);
  omp_free(memory, allocator);
  omp_set_default_device(0);
  MUST((other = omp_calloc(N, sizeof(int), allocator)) && !cuStreamSynchronize(stream));
  ALL_ARE(other, N, 0);
}
static void managed_memory_comes_from_the_heap(void) { is_pooled_and_reached(MANAGED_ALLOCATOR, MOCK_MANAGED); }
static void pinned_memory_comes_from_the_heap(void) { is_pooled_and_reached(PINNED_ALLOCATOR, MOCK_PINNED); }

static void an_allocator_falls_back_when_there_is_no_room(void) {
  omp_alloctrait_t traits[] = {{omp_atk_fallback, omp_atv_null_fb}, {omp_atk_pinned, omp_atv_true}};
  MUST(!omp_alloc(2L * MOCK_MEMORY, omp_init_allocator(MANAGED_SPACE, 1, traits)));
  MUST(!omp_alloc(2L * MOCK_MEMORY, omp_init_allocator(omp_default_mem_space, 2, traits)));
}

static void pageable_memory_is_reached_if_the_gpu_can(void) {
  MUST(REACHES(0, malloc(N), N) == !!getenv("MOCK_PAGEABLE") && REACHES(0, omp_target_alloc(N, 0), N));
}

CASES(CASE(devices_have_their_uuids), CASE(an_interop_object_has_cudas_handles), CASE(an_interop_stream_is_waited_for_and_destroyed),
      CASE(an_interop_object_outlasts_a_shutdown), CASE(a_fill_lands_behind_earlier_work), CASE(fill_past_the_end),
      CASE(a_copy_on_the_device_keeps_its_place_in_the_queue), CASE(managed_memory_comes_from_the_heap),
      CASE(pinned_memory_comes_from_the_heap), CASE(an_allocator_falls_back_when_there_is_no_room),
      CASE(pageable_memory_is_reached_if_the_gpu_can))
