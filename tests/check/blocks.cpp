/* Maps blocks from C++'s and C's allocators, each one element too far if the argument names it. It is
   also built as a library that a program in C opens. */
#include <atomic>
#include <cstdlib>
#include <cstring>
#include <new>
#include <sys/wait.h>
#include <thread>
#include <unistd.h>
#include <vector>

struct alignas(256) Line { int numbers[64]; };

static void map(const int *p, size_t n) {
#pragma omp target data map(to : p[0:n])
  {}
}

/* Threads allocate, and free each other's blocks, while children are forked that do the same. */
static bool survives_threads_and_forks() {
  std::atomic<char *> shared[64] = {};
  std::atomic<bool> is_over{false}, is_right{true};
  auto churn = [&](unsigned seed, bool forever) {
    for (int round = 0; forever ? !is_over : round < 3000; round++) {
      size_t size = 16 + rand_r(&seed) % (16 << rand_r(&seed) % 14);
      char *p = (char *)malloc(size / 2);
      *(size_t *)p = size;
      p = (char *)realloc(p, size);
      p[size - 1] = (char)size;
      p = shared[rand_r(&seed) % 64].exchange(p);
      if (p && p[*(size_t *)p - 1] != (char)*(size_t *)p) is_right = false;
      free(p);
    }
  };
  std::vector<std::thread> threads;
  for (unsigned seed = 0; seed < 4; seed++) threads.emplace_back(churn, seed, true);
  for (int child = 0, status; child < 10; child++) {
    if (!fork()) alarm(20), churn(9, false), _exit(!is_right);
    if (wait(&status) < 0 || status) is_right = false;
  }
  is_over = true;
  for (auto &thread : threads) thread.join();
  for (auto &p : shared) map((int *)p.load(), p ? *(size_t *)p.load() / 4 : 0), free(p);
  return is_right;
}

extern "C" int run(const char *which) {
  auto is = [&](const char *name) { return !strcmp(which, name); };
  if (is("threads")) return !survives_threads_and_forks();
  int *plain = (int *)malloc(400); /* @malloc */
  int *array = new int[100](); /* @new */
  Line *line = new Line(); /* @aligned */
  std::vector<int> vector(100); /* @vector */
  map(plain, 100 + is("malloc")), map(array, 100 + is("new"));
  map(line->numbers, 64 + is("aligned")), map(vector.data(), 100 + is("vector"));
  delete[] array; /* @deleted */
  if (is("deleted")) map(array, 100);
  delete line;
  free(plain);
  if (!is("throw")) return 0;
  try {
    static char *volatile kept;
    kept = new char[size_t(1) << 60];
  } catch (const std::bad_alloc &) {
    return 0;
  }
  return 1;
}

int main(int, char **argv) { return run(argv[1]); }
