/* Threads start the library together, share a stream, and destroy what another is using. */
// needs: 22
// links
// kernels: ol_kernels.lib.c
#include "capi.h"

enum { THREADS = 4, ROUNDS = 50, LEN = 4000 };
static pthread_barrier_t together;
static ob_device *firsts[THREADS];
static ob_kernel *_Atomic doomed_kernel;
static ob_stream *_Atomic doomed_stream;
static atomic_int launched;
static atomic_bool is_over;

static void *share(void *number) {
  size_t me = (size_t)number;
  pthread_barrier_wait(&together);
  OK(ob_device_get(0, &firsts[me]));
  OK(ob_free(allocate(firsts[me], OB_MEMORY_DEVICE, LEN)));
  if (me == 0) start();
  pthread_barrier_wait(&together);
  ob_stream *own = stream_on(device);
  for (unsigned round = 0; round < ROUNDS; round++) {
    void *from = allocate(device, OB_MEMORY_DEVICE, LEN), *to;
    fill_there(own, from, LEN, me * ROUNDS + round);
    OK(ob_allocate_async(stream, LEN, 0, &to));
    scale(stream, to, from, LEN / 4, 1);
    OK(round % 2 ? ob_free(from) : ob_free_async(stream, from));
    ob_event *scaled = event_on(stream, 0);
    OK(ob_stream_follow(own, scaled) || ob_event_destroy(scaled));
    MUST(holds_there(own, to, LEN, me * ROUNDS + round));
    OK(ob_free_async(own, to));
  }
  OK(ob_stream_destroy(own));
  return NULL;
}

static void *launch_doomed(void *unused) {
  while (!is_over) {
    ob_status status = ob_launch(doomed_stream, doomed_kernel, &one_thread, NULL, 0);
    CHECK(status == OB_OK || status == OB_BAD_HANDLE, "%s", ob_last_error());
    if (status || ++launched % 16 == 0) usleep(100);
  }
  return NULL;
}

int main(void) {
  pthread_t threads[THREADS];
  pthread_barrier_init(&together, NULL, THREADS);
  for (size_t i = 0; i < THREADS; i++) MUST(!pthread_create(&threads[i], NULL, share, (void *)i));
  for (size_t i = 0; i < THREADS; i++) MUST(!pthread_join(threads[i], NULL) && firsts[i] == firsts[0]);

  for (size_t i = 0; i < 2; i++) MUST(!pthread_create(&threads[i], NULL, launch_doomed, NULL));
  for (int round = 0; round < 20; round++) {
    ob_program *doomed = load(".image");
    doomed_stream = stream_on(device), doomed_kernel = kernel_of(doomed, "count");
    for (int before = launched; launched < before + 5;) usleep(50);
    OK(round % 2 ? ob_program_unload(doomed) || ob_stream_destroy(doomed_stream)
                 : ob_stream_destroy(doomed_stream) || ob_program_unload(doomed));
  }
  is_over = true;
  for (size_t i = 0; i < 2; i++) MUST(!pthread_join(threads[i], NULL));
  return 0;
}
