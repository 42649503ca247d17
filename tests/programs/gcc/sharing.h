/* A second thread maps data that a running region has mapped, and works on it through a non-blocking
   stream. It reads what the region uploaded, though the default stream was busy then, and it need not wait
   for the region's kernel. What it writes comes back, whichever thread ends the mapping.

   The program defines `region`, and the four functions for the second thread. */
#include <pthread.h>
enum { N = 256, BYTES = N * sizeof(unsigned) };
static unsigned first[N], second[N];

/* Maps both arrays, adds 1 to the first once `*signal` is set, and unmaps them. */
static void region(volatile int *signal);
static int is_mapped(void);
/* Maps the second array, and returns its device address. */
static void *hold(void);
static void update(void), let_go(void);

static volatile int *signal_word;
static void *run_region(void *unused) {
  foreign_context();
  late_copy(DEFAULT_STREAM, result, result, 0, 50);
  return region(signal_word), NULL;
}

static int share(void) {
  foreign_start();
  int (*allocate_pinned)(volatile int **, size_t, unsigned) = dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuMemHostAlloc");
  CU(allocate_pinned(&signal_word, sizeof(int), 3));
  *signal_word = 1, region(signal_word);
  for (int round = 0; round < 6; round++) {
    int ends_last = round % 2;
    for (int i = 0; i < N; i++) first[i] = second[i] = OLD + round + i;
    *signal_word = 0;
    pthread_t thread;
    CHECK(!pthread_create(&thread, NULL, run_region, NULL), "no thread");
    while (!is_mapped()) usleep(100);
    void *device = hold();
    late_copy(nonblocking_stream, result, device, BYTES, 0);
    if (ends_last) {
      CU(cuStreamSynchronize(nonblocking_stream));
      *signal_word = 1, pthread_join(thread, NULL);
    }
    CU(cuMemsetD32Async(device, NEW, N, nonblocking_stream));
    CU(cuStreamSynchronize(nonblocking_stream));
    if (ends_last) update();
    let_go();
    if (!ends_last) *signal_word = 1, pthread_join(thread, NULL);
    EXPECT(!wrong_on_device(result, BYTES, OLD + round), "round %d: the upload had not landed", round);
    EXPECT(!wrong(first, BYTES, OLD + round + 1), "round %d: the kernel's result is wrong", round);
    for (int i = 0; i < N; i++) CHECK(second[i] == NEW, "round %d: word %d came back stale", round, i);
  }
  return failed;
}
