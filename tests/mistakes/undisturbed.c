/* The copies that `check` makes of a process leave no trace: in files, in shared memory or in handlers. */
#include <omp.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

static int *shared, forks, children;
static void note_fork(void) { forks++, ++*shared; }
static void note_child(int signal) { children++; }

int main(void) {
  int n = 4096, wrong = 0, file = fileno(tmpfile());
  char *text = calloc(n, 1);
  shared = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  pthread_atfork(note_fork, NULL, NULL);
  signal(SIGCHLD, note_child);
#pragma omp target data map(to : text[0:n])
  for (int step = 0; step < 3; step++) {
#pragma omp target
    for (int i = 0; i < n; i++) text[i] = 'a' + step;
    wrong += write(file, "x", 1) != 1;
    shared[1]++;
    /* The system writes to memory whose device copy is newer. */
    wrong += pread(file, text, n, 0) != step + 1;
#pragma omp target update to(text[0:n])
  }
  wrong += lseek(file, 0, SEEK_END) != 3 || shared[0] != 0 || shared[1] != 3 || forks || children;
  wrong += wait(NULL) != -1;
  printf("%d wrong\n", wrong);
}
