/* Sections and copies that leave the host's memory. With `ok` each case runs without its mistake. */
// flags: -g
// check: ok
// never: outboard:
// check: upload
// fails
// says: error: a\[0:n\] \(404 bytes\) runs past the end of its host allocation of 400 bytes\n +mapped by target at \S*:@upload\n +it reaches 4 bytes past the end\n +allocated at \S*:@made\n +to mend it: `map\(to: a\[0:400 / sizeof\(a\[0\]\)\]\)`, or give the host's array 404 bytes\n
// says: check found 1 error and 0 warnings
// never: went on
// check: download
// fails
// says: a\[0:100000\] \(400000 bytes\) runs past .*\n.*:@download\n(.*\n){2}.*`map\(from: a\[0:100\]\)`
// check: before
// fails
// says: a\[-1:102\] \(408 bytes\) starts before its host allocation of 400 bytes\n.*:@before\n.*4 bytes before the start\n.*4 bytes past the end\n.*:@made\n.*`map\(tofrom: a\[0:100\]\)`\n
// check: beyond
// fails
// says: a\[n:2\] \(8 bytes\) runs past the end of its host allocation of 400 bytes\n.*:@beyond\n
// check: alloc
// fails
// says: runs past the end .*\n +mapped by target enter data at \S*:@alloc\n(.*\n){2}.*`map\(alloc: a\[0:
// says: runs past the end .*\n +copied by target update at \S*:@update\n(.*\n){2}.*`from\(a\[0:
// says: check found 2 errors
// check: memcpy
// fails
// says: a download of 404 bytes runs past the end of its host allocation of 400 bytes\n +copied by omp_target_memcpy at \S*:@memcpy\n(.*\n){2}.*name at most 400 bytes
// check: early
// fails
// says: an upload of 420 bytes starts before its host allocation of 400 bytes\n.*:@early\n
// check: rows
// fails
// says: a download of 488 bytes runs past the end of its host allocation of 400 bytes\n.*:@rows\n
// check: calloc
// fails
// says: host allocation of 64 bytes\n.*:@kinds\n.*\n +allocated at \S*:@calloc\n
// check: realloc
// fails
// says: host allocation of 64 bytes\n.*:@kinds\n.*\n +allocated at \S*:@realloc\n
// check: aligned
// fails
// says: host allocation of 64 bytes\n.*:@kinds\n.*\n +allocated at \S*:@aligned\n
// check: posix
// fails
// says: host allocation of 64 bytes\n.*:@kinds\n.*\n +allocated at \S*:@posix\n
// check: empty
// fails
// says: host allocation of 0 bytes\n.*:@kinds\n
// check: large
// fails
// says: host allocation of 314572800 bytes\n.*:@large\n +it reaches 1 byte past
// check: freed
// fails
// says: b\[0:100\] \(400 bytes\) is in a freed host allocation of 400 bytes\n +mapped by target at \S*:@stale\n +allocated at \S*:@second\n +freed at \S*:@freed\n
// check: moved
// fails
// says: is in a freed host allocation of 400 bytes\n.*:@stale\n.*:@second\n +freed at \S*:@moved\n
// check: late
// fails
// says: is in a freed host allocation of 400 bytes\n +copied by target exit data at \S*:@late\n
// check: static
// fails
// says: table\[0:n\] \(404 bytes\) runs past the end of the host's variable table of 400 bytes\n.*:@static\n
// check: stack
// fails
// says: p\[0:n\] \(4000 bytes\) runs past the end of its function's stack frame of \d+ bytes\n.*:@stack\n
// check: returned
// fails
// says: is on the stack of a function that has returned\n.*:@returned\n
// check: pages
// fails
// says: is not all in the host's memory\n.*:@pages\n
// check: member
// fails
// says: v.data\[0:v.len\] \(404 bytes\) runs past .*\n.*:@member\n
// check: mapper
// fails
// says: data\[0:len\] of w \(404 bytes\) runs past .*\n.*:@mapper\n
// check: leak
// says: leak: b\[0:100\] \(400 bytes\) is still mapped at exit\n +it is one of 3, with 520 bytes in all: b\[0:100\], table\[0:20\], a\[0:10\]\n +mapped .*:@leak\n +its host memory was freed at \S*:@last\n
// says: check found 0 errors and 1 warning
#include "check.h"
#include <malloc.h>
#include <stddef.h>
#include <sys/mman.h>
#define IS(name) (!strcmp(which, name))

static const char *which;
int table[100];
struct vector { int len, *data; };
struct mapped_vector { int len, *data; };
#pragma omp declare mapper(struct mapped_vector w) map(w, w.data[0:w.len])

static void sections(int *a) {
  int n = 100 + IS("upload");
#pragma omp target map(to : a[0:n]) /* @upload */
  (void)a[0];
  if (IS("upload")) puts("went on");
  if (IS("download")) {
#pragma omp target map(from : a[0:100000]) /* @download */
    a[0] = 0;
  }
  if (IS("before")) {
#pragma omp target data map(a[-1:102]) /* @before */
    {}
  }
  n = IS("beyond") ? 100 : 98;
#pragma omp target data map(to : a[n:2]) /* @beyond */
  {}
  n = 100 + IS("alloc");
#pragma omp target enter data map(alloc : a[0:n]) /* @alloc */
#pragma omp target update to(a[0:100])
#pragma omp target update from(a[0:n]) /* @update */
#pragma omp target exit data map(delete : a[0:n])
  n = 100 + IS("static");
#pragma omp target data map(to : table[0:n]) /* @static */
  {}
  struct vector v = {100 + IS("member"), a};
#pragma omp target data map(to : v.len, v.data[0:v.len]) /* @member */
  {}
  struct mapped_vector w = {100 + IS("mapper"), a};
#pragma omp target data map(to : w) /* @mapper */
  {}
}

static void copies(int *a) {
  char *device = omp_target_alloc(1 << 17, 0);
  MUST(!omp_target_memcpy(device, (char *)a - 8 * IS("early"), IS("early") ? 420 : 400, 0, 0, 0, HOST)); /* @early */
  MUST(!omp_target_memcpy(a, device, 400 + 4 * IS("memcpy"), 0, 0, HOST, 0)); /* @memcpy */
  size_t volume[] = {4, 2}, origin[] = {0, 0}, sizes[] = {4, IS("rows") ? 40 : 25};
  MUST(!omp_target_memcpy_rect(a, device, 4, 2, volume, origin, origin, sizes, volume, HOST, 0)); /* @rows */
  char *pages = mmap(NULL, 1 << 17, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  munmap(pages + (1 << 16), 1 << 16);
  MUST(!omp_target_memcpy(device, pages, (1 << 16) + IS("pages"), 0, 0, 0, HOST)); /* @pages */
  omp_target_free(device, 0);
}

static void map_bytes(const char *name, char *p, size_t n) {
#pragma omp target data map(to : p[0:n + IS(name)]) /* @kinds */
  {}
  free(p);
}

static void kinds(void) {
  void *p = calloc(8, 8); /* @calloc */
  map_bytes("calloc", p, 64);
  p = realloc(malloc(4000), 64); /* @realloc */
  map_bytes("realloc", p, 64);
  p = aligned_alloc(64, 64); /* @aligned */
  map_bytes("aligned", p, 64);
  MUST(!posix_memalign(&p, 4096, 64)); /* @posix */
  map_bytes("posix", p, 64);
  map_bytes("empty", malloc(0), 0);
  p = malloc(50);
  map_bytes("all of it may be used once the program has asked", p, malloc_usable_size(p));
  size_t size = 300 << 20, n = 8 + IS("large");
  char *large = malloc(size);
#pragma omp target data map(to : large[size - 8:n]) /* @large */
  {}
  free(large);
}

static void lifetimes(int *a) {
  int *volatile b = calloc(100, 4), *grown = NULL; /* @second */
  if (IS("freed")) free(b); /* @freed */
  if (IS("moved")) grown = realloc(b, 800); /* @moved */
#pragma omp target map(to : b[0:100]) map(grown[0:0]) /* @stale */
  (void)b[0];
#pragma omp target enter data map(to : b[0:100], table[0:20], a[0:10]) /* @leak */
  free(b); /* @last */
  if (IS("leak")) exit(0);
  if (IS("late")) {
#pragma omp target exit data map(from : b[0:100]) /* @late */
  }
  /* The address of freed memory still names the device's copy, and nothing is copied here. */
#pragma omp target data map(to : b[0:100])
  {}
#pragma omp target exit data map(delete : b[0:100], table[0:20], a[0:10])
}

static int *volatile escaped;
__attribute__((noinline)) static void on_the_stack(void) {
  int local[64] = {0}, *p = escaped = local, n = IS("stack") ? 1000 : 64;
#pragma omp target data map(to : p[0:n]) /* @stack */
  {}
}

/* A pointer that is shifted so that its array starts at another index may point at any other block. */
static void shifted(int *a) {
  int *other = calloc(100, sizeof *other);
  ptrdiff_t first = ((intptr_t)other - (intptr_t)a) / 4;
#pragma omp target data map(to : a[first:100])
  {}
  free(other);
}

int main(int argc, char **argv) {
  which = argv[1];
  int *a = malloc(100 * sizeof *a); /* @made */
  memset(a, 0, 400);
  sections(a), copies(a), kinds(), lifetimes(a), shifted(a), on_the_stack();
  if (IS("returned")) {
    int *gone = escaped;
#pragma omp target data map(to : gone[0:64]) /* @returned */
    {}
  }
  free(a);
  return 0;
}
