// A region works in the destructor of a thread_local object, also in a thread of a parallel region's
// team, which ends only when the host's OpenMP runtime shuts down.
// needs: -gpu
// own
#include "check.h"
#include <thread>

static void region() {
  int x = 1;
#pragma omp target map(tofrom : x)
  x += ONE;
  MUST(x == 2);
}

struct Flusher {
  ~Flusher() { region(); }
};

static void work() {
  thread_local Flusher flusher;
  region();
}

int main() {
  need_devices();
  std::thread(work).join();
#pragma omp parallel num_threads(2)
  work();
  return 0;
}
