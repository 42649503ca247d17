/* Correct habits that look like mistakes. */
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int wrong;

/* The host changes a whole array, uploads a prefix, and the kernel reads only that. */
static void prefix(int n) {
  int *queue = calloc(n, sizeof *queue);
#pragma omp target data map(to : queue[0:n])
  for (int used = 10; used < 50; used += 13) {
    int sum = 0;
    for (int i = 0; i < n; i++) queue[i] = used;
#pragma omp target update to(queue[0:used])
#pragma omp target teams distribute parallel for reduction(+ : sum)
    for (int i = 0; i < used; i++) sum += queue[i];
    wrong += sum != used * used;
  }
  free(queue);
}

/* A structure that points to itself, and is only read. */
static void ring(void) {
  struct ring { int *first, items[64]; } ring = {ring.items, {[5] = 8}};
  struct node { struct node *next; int value; } node = {&node, 3};
  int got = 0;
#pragma omp target map(to : ring, ring.first[0:64]) map(from : got)
  got = ring.first[5];
#pragma omp target data map(to : node) map(to : node.next[0:1])
#pragma omp target map(tofrom : got)
  got += node.next->next->value;
  wrong += got != 11 || ring.first != ring.items || node.next != &node;
}

/* Padding and an unused field are never written, and are copied on both sides. */
static void padding(void) {
  struct item { char kind; double mass; int id; } items[100], copies[100];
  struct slot { long count; char spacing[56]; } slots[8];
#pragma omp target data map(alloc : items) map(from : copies, slots)
  {
#pragma omp target teams distribute parallel for
    for (int i = 0; i < 100; i++) items[i].kind = 1, items[i].mass = i, items[i].id = i;
#pragma omp target teams distribute parallel for
    for (int i = 0; i < 100; i++) copies[i] = items[i], slots[i % 8].count = 1;
  }
  static struct item kept[100];
  for (int i = 0; i < 100; i++) kept[99 - i] = copies[i];
  for (int i = 0; i < 100; i++) wrong += kept[i].id != 99 - i || kept[i].kind != 1 || slots[i % 8].count != 1;
}

/* A buffer with room to spare, which is used again with fewer entries, and then grows. */
static void matches(int n) {
  int *found = malloc(n * sizeof *found);
  memset(found, -1, n * sizeof *found);
  for (int divisor = 7; divisor < 10; divisor++) {
    int count = 0;
#pragma omp target map(from : found[0:n]) map(tofrom : count)
    for (int i = 0; i < n; i++)
      if (i % divisor == 0) found[count++] = i;
    for (int i = 0; i < count; i++) wrong += found[i] != i * divisor;
  }
  free(realloc(found, 64 * n * sizeof *found));
}

/* A sum in place, of which the host needs only the first element. It then reuses its array. */
static void fold(void) {
  double part[256];
  for (int i = 0; i < 256; i++) part[i] = 1;
#pragma omp target enter data map(to : part)
  for (int half = 128; half > 0; half /= 2) {
#pragma omp target teams distribute parallel for
    for (int i = 0; i < half; i++) part[i] += part[i + half];
  }
#pragma omp target update from(part[0:1])
#pragma omp target exit data map(delete : part)
  wrong += part[0] != 256;
  for (volatile int i = 0; i < 256; i++) part[i] = 1;
  for (volatile int i = 0; i < 256; i++) wrong += part[i] != 1;
}

/* The host reads and writes the edge of a grid whose inside only the device has. */
static void halo(int n) {
  double *u = calloc(n * n, sizeof *u);
#pragma omp target data map(tofrom : u[0:n * n])
  for (int step = 1; step < 4; step++) {
#pragma omp target teams distribute parallel for
    for (int i = n; i < n * n; i++) u[i] += u[i % n] + 1;
#pragma omp target update from(u[n * n - n:n])
    for (int i = 0; i < n; i++) u[i] = u[n * n - n + i];
#pragma omp target update to(u[0:n])
  }
  wrong += u[n + 1] != 7;
  free(u);
}

/* The order of this sum's terms, and so its last bits, differ from run to run. */
static void noise(int n) {
  float *term = malloc(n * sizeof *term), sum = 0;
  for (int i = 0; i < n; i++) term[i] = 1.0f / (i + 1);
  for (int round = 0; round < 4; round++) {
#pragma omp target parallel for num_threads(4) schedule(dynamic) map(to : term[0:n]) map(tofrom : sum)
    for (int i = 0; i < n; i++) {
#pragma omp atomic
      sum += term[i];
    }
  }
  wrong += sum < 30 || sum > 50;
  free(term);
}

/* Host pointers that a kernel compares and copies, and never follows. */
static void handles(void) {
  char *name = malloc(8), *echo = NULL;
  struct { char *name; int same; } pair = {name, 0};
#pragma omp target map(tofrom : pair) map(from : echo)
  pair.same = pair.name == name, echo = pair.name;
  wrong += echo != name;
  free(name);
}

/* The usual question whether the device has memory of its own. */
static void probe(void) {
  int is_shared = 0;
#pragma omp target map(to : is_shared)
  is_shared = 1;
  wrong += is_shared;
}

/* The device links a list with its own pointers, and the host goes on using the host's. */
static void list(void) {
  struct link { long value; struct link *next; } *head = calloc(2, sizeof *head), *tail = head + 1;
  int got = 0;
  head->next = tail, tail->value = 4;
#pragma omp target data map(to : head[0:1]) map(to : tail[0:1])
  {
#pragma omp target
    head->next = tail;
    wrong += head->next != tail;
#pragma omp target map(from : got)
    got = head->next->value;
  }
  wrong += got != 4;
  free(head);
}

/* The host reads each device's results in turn, and the first device's are what it had. */
static void every_device(void) {
  int devices = omp_get_num_devices(), *sums = calloc(100, sizeof *sums);
  for (int device = 0; device < devices; device++) {
#pragma omp target enter data map(to : sums[0:100]) device(device)
#pragma omp target device(device)
    for (int i = 0; i < 100; i++) sums[i] += device;
  }
  for (int device = 0; device < devices; device++) {
#pragma omp target exit data map(from : sums[0:100]) device(device)
    wrong += sums[7] != device;
  }
  free(sums);
}

int main(void) {
  every_device();
  prefix(100), prefix(100000), ring(), padding(), matches(1000), fold(), halo(37), halo(300), noise(20000);
  handles(), probe(), list();
  printf("%d wrong\n", wrong);
}
