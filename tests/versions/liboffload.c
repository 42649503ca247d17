/* Succeeds only if it is served as the release whose header it was built with.

   It opens the libraries that its arguments name, and the argument `start` calls olInit there and then.
   With -DOPENS it is linked with no liboffload, and looks each function up in the last of them. */
#define _GNU_SOURCE
#include <stdbool.h>

#include <dlfcn.h>
#include <offload/OffloadAPI.h>
#include <stdio.h>
#include <string.h>

static void *library = RTLD_DEFAULT;

#ifdef OPENS
#define CALL(function) ((__typeof__(&function))dlsym(library, #function))
#else
#define CALL(function) function
#endif

#if RELEASE >= 23
#define START() CALL(olInit)(NULL)
#else
#define START() CALL(olInit)()
#endif

static bool keep(ol_device_handle_t found, void *last) { return *(ol_device_handle_t *)last = found; }

/* Calls what only some releases have. 22 has nothing of its own. */
static bool refuses_no_queue(void) {
#if RELEASE >= 23
  return CALL(olQueryQueue)(NULL, NULL);
#elif RELEASE == 21
  return CALL(olWaitQueue)(NULL);
#else
  return CALL(olDestroyQueue)(NULL);
#endif
}

int main(int argc, char **argv) {
  for (int i = 1; i < argc; i++) {
    if (!strcmp(argv[i], "start")) fputs(START() ? "failed\n" : "started\n", stderr);
    else if (!(library = dlopen(argv[i], RTLD_NOW))) return puts(dlerror()), 2;
  }
  ol_device_handle_t device;
  size_t size;
  if (START() || CALL(olIterateDevices)(keep, &device)) return 3;
  /* Each release has a different number of these. */
  if (CALL(olGetDeviceInfoSize)(device, OL_DEVICE_INFO_LAST - 1, &size)) return 4;
  if (!CALL(olGetDeviceInfoSize)(device, OL_DEVICE_INFO_LAST, &size)) return 5;
  return refuses_no_queue() && !CALL(olShutDown)() ? 0 : 6;
}
