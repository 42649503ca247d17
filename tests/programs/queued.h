/* For the cases of liboffload and of outboard.h: reading their kernels, and gates that stop a queue. */
#ifndef QUEUED_H
#define QUEUED_H
#include "check.h"
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>

typedef struct { char *bytes; size_t len; } Image;

/* The kernels lie beside the program, as NAME.image and as bitcode in NAME.bc. */
static inline Image read_image(const char *suffix) {
  char path[4200] = "";
  MUST(readlink("/proc/self/exe", path, 4096) > 0);
  FILE *file = fopen(strcat(path, suffix), "rb");
  CHECK(file, "cannot open %s", path);
  Image image = {malloc(1 << 20), 0};
  image.len = fread(image.bytes, 1, 1 << 20, file);
  fclose(file);
  return image;
}

/* A queue goes no further than its gate until `open` is set. */
typedef struct { atomic_bool reached, open; } Gate;

static inline void stand_at(void *gate) {
  ((Gate *)gate)->reached = true;
  while (!((Gate *)gate)->open) usleep(100);
}

static inline void *open_soon(void *gate) {
  usleep(30000);
  ((Gate *)gate)->open = true;
  return NULL;
}

/* Opens the gate from another thread, after this one has had time to start waiting. */
static inline void open_later(Gate *gate) {
  pthread_t thread;
  MUST(!pthread_create(&thread, NULL, open_soon, gate) && !pthread_detach(thread));
}
#endif
