/* OpenMP and liboffload in one process have one heap and one pin map, take each other's pointers, and
   do not shut a device down under each other. */
// needs: 22
// flags: -I/usr/lib/llvm-22/include -lLLVMOffload
// kernels: ol_kernels.lib.c
// run: OUTBOARD_DRIVERS=cuda,cpu
// unchecked
// says: omp_target_free: 0x\w+ is not allocated
// says: omp_pause_resource: the program also uses the device through another interface
#include "check.h"
#include "ol.h"

enum { LEN = 4000, WORDS = LEN / 4 };
void *llvm_omp_target_alloc_host(size_t, int), *llvm_omp_target_lock_mem(void *, size_t, int);
void llvm_omp_target_free_shared(void *, int);

static int number_of(ol_device_handle_t handle) {
  char uid[100];
  OK(olGetDeviceInfo(handle, OL_DEVICE_INFO_UID, sizeof uid, uid));
  return omp_get_device_from_uid(uid);
}

/* A queue has still to read memory that OpenMP frees. */
static void openmp_frees_wait_for_queues(int d, ol_symbol_handle_t kernel) {
  static Gate gate;
  ol_queue_handle_t queue = queue_on(device);
  void *source = omp_target_alloc(LEN, d), *copy = omp_target_alloc(LEN, d);
  fill_there(device, source, LEN, 5);
  close_gate(queue, &gate);
  scale(queue, device, kernel, (Scale){copy, source, WORDS, 1});
  omp_target_free(source, d);
  for (int i = 0; i < 8; i++) CHECK(omp_target_alloc(LEN, d) != source, "the memory was given out again");
  gate.open = true;
  OK(olSyncQueue(queue));
  MUST(holds_there(device, copy, LEN, 5));
  OK(olDestroyQueue(queue));
}

static void one_heap(int d) {
  size_t size;
  void *first = omp_target_alloc(LEN, d);
  MUST(INFO(Mem, ol_device_handle_t, first + 9, OL_MEM_INFO_DEVICE) == device);
  MUST(INFO(Mem, size_t, first, OL_MEM_INFO_SIZE) == LEN);
  OK(olMemFree(first));
  omp_target_free(first, d);
  first = allocate(device, OL_ALLOC_TYPE_DEVICE, LEN);
  omp_target_free(first, d);
  FAILS(NOT_FOUND, "", olGetMemInfoSize(first, OL_MEM_INFO_SIZE, &size));
  FAILS(INVALID_ARGUMENT, "freed already", olMemFree(first));

  void *pinned = llvm_omp_target_alloc_host(LEN, d), *managed = allocate(device, OL_ALLOC_TYPE_MANAGED, LEN);
  MUST(INFO(Mem, ol_alloc_type_t, pinned, OL_MEM_INFO_TYPE) == OL_ALLOC_TYPE_HOST);
  OK(olMemFree(pinned));
  llvm_omp_target_free_shared(managed, d);
  FAILS(NOT_FOUND, "", olGetMemInfoSize(managed, OL_MEM_INFO_SIZE, &size));
}

static void each_others_pointers(int d, ol_symbol_handle_t kernel) {
  static char array[LEN], alias[LEN];
  void *ours = allocate(device, OL_ALLOC_TYPE_DEVICE, LEN), *theirs = omp_target_alloc(LEN, d);
  fill_on(d, ours, LEN, 1);
  scale(NULL, device, kernel, (Scale){theirs, ours, WORDS, 1});
  MUST(holds_on(d, theirs, LEN, 1) && holds_there(device, theirs, LEN, 1));
  fill_there(device, theirs, LEN, 2);
  MUST(!omp_target_memcpy(ours, theirs, LEN, 0, 0, d, d) && holds_there(device, ours, LEN, 2));
  MUST(!omp_target_associate_ptr(alias, ours, LEN, 0, d));
#pragma omp target update from(alias) device(d)
  MUST(holds(alias, LEN, 2) && !omp_target_disassociate_ptr(alias, d));

#pragma omp target data map(from : array) use_device_addr(array) device(d)
  {
    scale(NULL, device, kernel, (Scale){array, ours, WORDS, 1});
    MUST(holds_there(device, array, LEN, 2));
    FAILS(INVALID_ARGUMENT, "belongs to a mapping", olMemFree(array));
  }
  MUST(holds(array, LEN, 2));
}

int main(void) {
  static _Alignas(4096) char here[4 * LEN], kept[LEN];
  void *pinned;
  start();
  need_devices();
  int d = number_of(device = devices[device_count - 1]);
  MUST(d >= 0 && d != HOST && number_of(host) == HOST);
  one_heap(d);
  ol_symbol_handle_t kernel = symbol_of(load(device, ".image"), "scale", KERNEL);
  each_others_pointers(d, kernel);
  openmp_frees_wait_for_queues(d, kernel);

  void *locked = llvm_omp_target_lock_mem(here, LEN, d);
  OK(olMemRegister(device, here + 8, 8, 0, &pinned));
  MUST(pinned == locked + 8);
  FAILS(INVALID_ARGUMENT, "partly overlap", olMemRegister(device, here + 8, LEN, 0, &pinned));
  OK(olMemRegister(device, here + 2 * LEN, LEN, 0, &pinned));

  void *handed_over = allocate(device, OL_ALLOC_TYPE_DEVICE, LEN);
  fill_there(device, handed_over, LEN, 3);
  fill(kept, LEN, 4);
#pragma omp target enter data map(to : kept) device(d)
  MUST(omp_pause_resource(omp_pause_hard, d) != 0 && holds_there(device, handed_over, LEN, 3));
  OK(olShutDown());
  MUST(holds_on(d, handed_over, LEN, 3) && holds_on(d, omp_get_mapped_ptr(kept, d), LEN, 4));
  CHECK(llvm_omp_target_lock_mem(here + 2 * LEN + 8, LEN, d), "a registration outlived the session");

  start();
  MUST(holds_there(device = devices[device_count - 1], handed_over, LEN, 3));
  OK(olMemUnregister(device, here));
  FAILS(INVALID_ARGUMENT, "not pinned", olMemUnregister(device, here));
  OK(olShutDown());
  MUST(omp_pause_resource(omp_pause_hard, d) == 0);
  return 0;
}
