/* The tools follow outboard.h, and name its calls by their lines. */
// needs: 22
// links
// kernels: ol_kernels.lib.c
// flags: -g
// check: ok
// never: outboard:
// check: past
// fails
// says: kernel scale wrote past the end of a device allocation of 400 bytes\n +launched by ob_launch at \S*capi_tools.c:@launch\n.*bytes 400 to 403\n +allocated by ob_allocate at .*:@made\n
// check: double
// fails
// says: double free of a device allocation of 400 bytes\n.*:@again\n.*:@made\n +freed by ob_free_async at .*:@freed\n
// check: leak
// says: leak: a device allocation of 400 bytes is not freed.*\n.*:@made\n
// run: OUTBOARD_PROFILE=on ok
// unchecked
// says: capi_tools.c:@launch +ob_launch +3 +[\d.]+ [mun]?s
// says: scale +kernel +3 +[\d.]+ [mun]?s
#include "capi.h"
#define IS(name) (!strcmp(argv[1], name))

int main(int argc, char **argv) {
  start();
  void *to, *from = allocate(device, OB_MEMORY_DEVICE, 800);
  size_t count = IS("past") ? 101 : 100, factor = 1;
  OK(ob_allocate(device, OB_MEMORY_DEVICE, 400, 0, &to)); /* @made */
  fill_there(stream, from, 800, 1);
  ob_argument arguments[] = {OB_ARGUMENT(to), OB_ARGUMENT(from), OB_ARGUMENT(count), OB_ARGUMENT(factor)};
  for (int i = 0; i < argc + 1; i++) OK(ob_launch(stream, kernel_of(program, "scale"), &one_thread, arguments, 4)); /* @launch */
  MUST(holds_there(stream, to, 400, 1));
  if (!IS("leak")) OK(ob_free_async(stream, to)); /* @freed */
  if (IS("double")) ob_free(to); /* @again */
  OK(ob_free(from) || ob_stream_wait(stream));
  return 0;
}
