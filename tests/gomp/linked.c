/* A program that is linked with -loutboard, ahead of its OpenMP runtime. It is built by GCC and by clang. */
#define _GNU_SOURCE
#include "../../include/outboard.h"
#include "cases.h"

#define OK(call) CHECK(!(call), "%s", ob_last_error())
enum { LEN = 64 };
static int host[LEN];

#ifdef _OPENACC
#include <openacc.h>
static void one_heap(void) {
  void *memory = acc_malloc(sizeof host);
  ob_memory_info info;
  OK(ob_memory_find(memory, &info, sizeof info));
  MUST(info.size == sizeof host);
  OK(ob_free(memory));
#pragma acc parallel copy(host)
  host[0]++;
  MUST(mock.launches == 1);
}
CASES(CASE(one_heap))
#else
/* libgomp 12 lacks it, but the linker finds ours. */
void *omp_get_mapped_ptr(const void *, int);

static void one_heap(void) {
  MUST(omp_get_num_devices() == 2 && omp_get_initial_device() == 2 && omp_get_device_num() == 2);
  int *theirs = omp_target_alloc(sizeof host, 1), *ours, back[LEN] = {0};
  ob_memory_info info;
  OK(ob_memory_find(theirs, &info, sizeof info));
  OK(ob_allocate(info.device, OB_MEMORY_DEVICE, sizeof host, 0, (void **)&ours));
  for (int i = 0; i < LEN; i++) host[i] = i;
  MUST(!omp_target_memcpy(ours, host, sizeof host, 0, 0, 1, HOST));
  /* Some of its arguments are on the stack. */
  size_t volume[] = {2, 3}, to[] = {0, 0}, from[] = {1, 2}, sizes[] = {8, 8};
  MUST(!omp_target_memcpy_rect(back, ours, sizeof(int), 2, volume, to, from, sizes, sizes, HOST, 1));
  MUST(back[0] == 10 && back[2] == 12 && back[3] == 0 && back[10] == 20);
  MUST(!omp_target_associate_ptr(back, ours, sizeof back, 0, 1));
#pragma omp target update from(back) device(1)
  MUST(back[LEN - 1] == LEN - 1 && !omp_target_disassociate_ptr(back, 1));
  omp_target_free(ours, 1);
  MUST(ob_memory_find(ours, &info, sizeof info) == OB_NOT_FOUND);
  OK(ob_free(theirs));
}

static void routines_see_the_constructs(void) {
  int (*looked_up)(const void *, int) = dlsym(RTLD_DEFAULT, "omp_target_is_present");
  MUST(!omp_target_is_present(host, 0));
#pragma omp target data map(to : host)
  {
#pragma omp target
    host[0]++;
    MUST(mock.launches == 1 && omp_target_is_present(host, 0) && looked_up(host, 0));
  }
}

static void a_later_routine(void) {
  host[0] = 7;
#pragma omp target data map(to : host)
  {
    int *there = omp_get_mapped_ptr(host, 0), back = 0;
    MUST(there && there != host && !omp_target_memcpy(&back, there, sizeof back, 0, 0, HOST, 0) && back == 7);
  }
}

/* Each compiler's code must see its own mappings, also when one library takes the other's addresses. */
static void libraries_keep_their_runtimes(void) {
  const char *names[] = {"linked_gcc.so", "linked_clang.so", "linked_gcc.so"};
#pragma omp target data map(to : host)
  for (size_t i = 0; i < COUNT(names); i++) {
    MUST(omp_target_is_present(host, 0));
    void *library = dlopen(names[i], RTLD_LAZY);
    CHECK(library, "%s", dlerror());
    int (*sees)(const void *) = dlsym(library, "sees");
    CHECK(sees(host) == (i == 1), "%s has the wrong runtime", names[i]);
    MUST(omp_target_is_present(host, 0) && !dlclose(library));
  }
}

CASES(CASE(one_heap), CASE(routines_see_the_constructs), CASE(a_later_routine), CASE(libraries_keep_their_runtimes))
#endif
