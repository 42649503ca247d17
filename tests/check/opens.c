/* Opens the library that its first argument names, and runs the case that its second does. */
#include <dlfcn.h>

int main(int argc, char **argv) {
  void *library = dlerror() ? 0 : dlopen(argv[1], RTLD_NOW | RTLD_LOCAL);
  return library ? ((int (*)(const char *))dlsym(library, "run"))(argv[2]) : 2;
}
