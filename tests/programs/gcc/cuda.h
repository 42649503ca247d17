/* Calls to NVIDIA's driver, as a program that mixes it with offloading makes them. Needs no toolkit. */
#include <dlfcn.h>

static inline void *cuda_symbol(const char *name) {
  void *cuda = dlopen("libcuda.so.1", RTLD_NOW), *symbol = cuda ? dlsym(cuda, name) : NULL;
  CHECK(symbol, "%s", dlerror());
  return symbol;
}
/* In C23, the default from GCC 15 on, empty parentheses mean that there are no parameters. */
#if __STDC_VERSION__ >= 202311L
typedef int cuda_function(...);
#else
typedef int cuda_function();
#endif
#define CU_STATUS(name, ...) ((cuda_function *)cuda_symbol(#name))(__VA_ARGS__)
#define CU(name, ...)                                                          \
  do {                                                                         \
    int status = CU_STATUS(name, __VA_ARGS__);                                 \
    CHECK(!status, "%s gave %d", #name, status);                               \
  } while (0)

enum { CU_CLOCK_KHZ = 13, CU_REACHES_PAGEABLE_MEMORY = 88, CU_YIELD = 2, CU_MAPPED_EVERYWHERE = 3 };

static inline int cuda_attribute(int attribute) {
  int value;
  CU(cuInit, 0);
  CU(cuDeviceGetAttribute, &value, attribute, 0);
  return value;
}
