/* Queued work keeps its order, and its memory, whatever the program lets go of and on whichever thread. */
// needs: 22
// flags: -I/usr/lib/llvm-22/include -lLLVMOffload
// kernels: ol_kernels.lib.c
// run: OUTBOARD_DRIVERS=cuda,cpu OUTBOARD_CPU_MEMORY=256M
// unchecked
// run: OUTBOARD_DRIVERS=cuda,cpu OUTBOARD_CPU_MEMORY=256M OUTBOARD_CPU_STAGING=on OUTBOARD_COPY_THREADS=3
// unchecked
#include "ol.h"

enum { LEN = 4096, WORDS = LEN / 4, THREADS = 6 };
static ol_symbol_handle_t kernel;
static ol_queue_handle_t shared;
static Gate gate;

static bool is_complete(ol_event_handle_t event) { return INFO(Event, bool, event, OL_EVENT_INFO_IS_COMPLETE); }

static void work_starts_with_no_wait(void) {
  close_gate(shared, &gate);
  while (!gate.reached) usleep(100);
  gate.open = true;
  while (!INFO(Queue, bool, shared, OL_QUEUE_INFO_EMPTY)) usleep(100);
}

/* Two queues still have to read a buffer when it is freed, and one of them is destroyed as well. */
static void freed_memory_waits_for_every_queue(ol_alloc_type_t type) {
  ol_queue_handle_t other = queue_on(device);
  char *source = allocate(device, type, LEN), *copies = allocate(device, OL_ALLOC_TYPE_DEVICE, 2 * LEN), *later[8];
  size_t size;
  fill_there(device, source, LEN, 1);
  scale(shared, device, kernel, (Scale){copies, source, WORDS, 1});
  close_gate(other, &gate);
  scale(other, device, kernel, (Scale){copies + LEN, source, WORDS, 1});
  ol_event_handle_t read = event_on(other);
  OK(olDestroyQueue(other));
  OK(olMemFree(source));
  FAILS(INVALID_ARGUMENT, "freed already", olMemFree(source));
  FAILS(NOT_FOUND, "", olGetMemInfoSize(source, OL_MEM_INFO_SIZE, &size));
  OK(olSyncQueue(shared));
  for (size_t i = 0; i < COUNT(later); i++) MUST((later[i] = allocate(device, type, LEN)) != source);
  MUST(!is_complete(read) && INFO(Event, ol_queue_handle_t, read, OL_EVENT_INFO_QUEUE) == other);
  gate.open = true;
  OK(olSyncEvent(read));
  MUST(is_complete(read) && holds_there(device, copies, LEN, 1) && holds_there(device, copies + LEN, LEN, 1));
  char *again = allocate(device, type, LEN);
  /* On a GPU it also waits for a fence, since other libraries may be using it. */
  CHECK(on_gpu || again == source, "the memory was not given out again");
  OK(olMemFree(again));
  for (size_t i = 0; i < COUNT(later); i++) OK(olMemFree(later[i]));
  OK(olMemFree(copies));
  OK(olDestroyEvent(read));
}

/* The queue is held by the thread that frees, for more frees than fill a batch. */
static void a_free_does_not_wait_for_a_busy_queue(void) {
  close_gate(shared, &gate);
  for (int round = 0; round < 300; round++) OK(olMemFree(allocate(device, OL_ALLOC_TYPE_DEVICE, 4 * LEN)));
  gate.open = true;
  OK(olSyncQueue(shared));
}

static void a_free_waits_if_the_memory_cannot_be_held_back(void) {
  size_t most = INFO(Device, uint64_t, device, OL_DEVICE_INFO_GLOBAL_MEM_SIZE) / 5 * 3;
  /* A GPU may be shared, so there it is only more than the heap may leave unused. */
  size_t size = on_gpu ? 3ull << 29 : most;
  void *first = allocate(device, OL_ALLOC_TYPE_DEVICE, size);
  close_gate(shared, &gate);
  open_later(&gate);
  OK(olMemFree(first));
  MUST(gate.open);
  OK(olMemFree(allocate(device, OL_ALLOC_TYPE_DEVICE, size)));
}

static void a_program_and_a_registration_outlast_their_work(void) {
  static _Alignas(4096) char here[LEN];
  ol_program_handle_t program = load(device, ".image");
  ol_symbol_handle_t own = symbol_of(program, "scale", KERNEL);
  void *there = allocate(device, OL_ALLOC_TYPE_DEVICE, LEN), *pinned;
  fill_there(device, there, LEN, 2);
  OK(olMemRegister(device, here, LEN, 0, &pinned));
  close_gate(shared, &gate);
  open_later(&gate);
  scale(shared, device, own, (Scale){pinned, there, WORDS, 1});
  OK(olDestroyProgram(program));
  MUST(holds(here, LEN, 2));

  fill_there(device, there, LEN, 3);
  close_gate(shared, &gate);
  open_later(&gate);
  OK(olMemcpy(shared, here, host, there, device, LEN));
  OK(olMemUnregister(device, pinned));
  MUST(holds(here, LEN, 3));
}

/* Up, through a kernel and down, with sizes on both sides of those that are staged. */
static void pageable_copies_keep_their_place(void) {
  for (size_t len = 1024; len < 32 << 20; len *= 11) {
    char *up = malloc(len), *down = calloc(len, 1), *there = allocate(device, OL_ALLOC_TYPE_DEVICE, 2 * len);
    fill(up, len, len);
    close_gate(shared, &gate);
    open_later(&gate);
    OK(olMemFill(shared, there, 4, "junk", 2 * len));
    OK(olMemcpy(shared, there, device, up, host, len));
    scale(shared, device, kernel, (Scale){there + len, there, len / 4, 1});
    OK(olMemcpy(shared, down, host, there + len, device, len));
    OK(olSyncQueue(shared));
    CHECK(holds(down, len, len), "%zu bytes", len);
    OK(olMemFree(there));
    free(up), free(down);
  }
}

static void fills_need_no_queue_and_no_alignment(ol_program_handle_t program) {
  enum { ROWS = 9000 };
  static char back[1 + 7 * ROWS];
  for (int type = 0; type < OL_ALLOC_TYPE_LAST; type++) {
    char *there = allocate(device, type, sizeof back);
    OK(olMemFill(NULL, there, 1, "-", sizeof back));
    OK(olMemFill(NULL, there + 1, 7, "pattern", 7 * ROWS));
    OK(olMemFill(NULL, there + 1, 4, "four", 28));
    OK(olMemcpy(NULL, back, host, there, device, sizeof back));
    MUST(!memcmp(back, "-fourfourfourfourfourfourfour", 29));
    for (int row = 4; row < ROWS; row++) MUST(!memcmp(back + 1 + 7 * row, "pattern", 7));
  }
  char *counts = address_of(program, "counts");
  OK(olMemFill(NULL, counts + 4, 2, "ab", 8));
  OK(olMemcpy(NULL, back, host, counts, device, 12));
  MUST(!memcmp(back, "\12\0\0\0abababab", 12));
}

static void another_device_follows_an_event(void) {
  ol_queue_handle_t far = queue_on(devices[1]);
  void *near = allocate(device, OL_ALLOC_TYPE_DEVICE, 2 * LEN), *there = allocate(devices[1], OL_ALLOC_TYPE_DEVICE, LEN);
  fill_there(device, near + LEN, LEN, 5);
  close_gate(shared, &gate);
  scale(shared, device, kernel, (Scale){near, near + LEN, WORDS, 1});
  ol_event_handle_t written = event_on(shared);
  OK(olWaitEvents(far, &written, 1));
  OK(olDestroyEvent(written));
  open_later(&gate);
  OK(olMemcpy(far, there, devices[1], near, device, LEN));
  OK(olSyncQueue(far));
  MUST(holds_there(devices[1], there, LEN, 5));
}

static void *sync_shared(void *unused) {
  OK(olSyncQueue(shared));
  MUST(gate.open);
  return NULL;
}

static void a_waiting_thread_does_not_hold_the_queue(void) {
  pthread_t waiter;
  void *there = allocate(device, OL_ALLOC_TYPE_DEVICE, LEN);
  close_gate(shared, &gate);
  MUST(!pthread_create(&waiter, NULL, sync_shared, NULL));
  usleep(20000);
  OK(olMemFill(shared, there, 1, "x", LEN));
  OK(olDestroyEvent(event_on(shared)));
  OK(olMemFree(there));
  gate.open = true;
  MUST(!pthread_join(waiter, NULL));
  OK(olSyncQueue(shared));
}

/* Each round frees its buffers while they are in use, and then checks what came of them. */
static void *churn(void *number) {
  uint64_t state = (uintptr_t)number;
  char *pinned = allocate(device, OL_ALLOC_TYPE_HOST, 2 * LEN);
  for (int round = 0; round < 150; round++) {
    ol_queue_handle_t queue = rnd(&state, 3) ? shared : queue_on(device);
    size_t words = 1 + rnd(&state, WORDS), seed = rnd(&state, 1 << 30);
    void *from = allocate(device, OL_ALLOC_TYPE_DEVICE, 4 * words), *to = allocate(device, OL_ALLOC_TYPE_DEVICE, 4 * words);
    fill(pinned, 4 * words, seed);
    OK(olMemcpy(queue, from, device, pinned, host, 4 * words));
    scale(queue, device, kernel, (Scale){to, from, words, 1});
    OK(olMemFree(from));
    OK(olMemcpy(queue, pinned + LEN, host, to, device, 4 * words));
    OK(olMemFree(to));
    ol_event_handle_t done = event_on(queue);
    if (queue != shared) OK(olDestroyQueue(queue));
    OK(queue == shared && rnd(&state, 2) ? olSyncQueue(queue) : olSyncEvent(done));
    OK(olDestroyEvent(done));
    MUST(holds(pinned + LEN, 4 * words, seed));
  }
  return NULL;
}

/* Names the case first, since a fault here may show as a hang. */
#define CASE(call) (puts(#call), fflush(stdout), call)

int main(void) {
  start();
  ol_program_handle_t program = load(device, ".image");
  kernel = symbol_of(program, "scale", KERNEL);
  shared = queue_on(device);
  CASE(work_starts_with_no_wait());
  for (int type = 0; type < OL_ALLOC_TYPE_LAST; type++) CASE(freed_memory_waits_for_every_queue(type));
  CASE(a_free_does_not_wait_for_a_busy_queue());
  CASE(a_free_waits_if_the_memory_cannot_be_held_back());
  CASE(a_program_and_a_registration_outlast_their_work());
  CASE(pageable_copies_keep_their_place());
  CASE(fills_need_no_queue_and_no_alignment(program));
  if (device_count > 1) CASE(another_device_follows_an_event());
  CASE(a_waiting_thread_does_not_hold_the_queue());

  pthread_t threads[THREADS];
  for (uintptr_t i = 0; i < THREADS; i++) MUST(!pthread_create(&threads[i], NULL, churn, (void *)i));
  for (int i = 0; i < THREADS; i++) MUST(!pthread_join(threads[i], NULL));
  OK(olShutDown());
  return 0;
}
