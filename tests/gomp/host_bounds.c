/* Sections that leave the host's memory, for `outboard check`, in OpenMP or OpenACC. The argument names
   the one that is too long. The first construct comes before libgomp has loaded its plugin. */
#include <stdlib.h>
#include <string.h>
#define LENGTH(name) (100 + !strcmp(argv[1], name))

int table[100];
struct vector { int len, *data; };

int main(int argc, char **argv) {
  int *a = calloc(100, sizeof *a), n = LENGTH("first"), m = LENGTH("alloc"), k = LENGTH("static");
  struct vector v = {LENGTH("member"), a};
#ifdef _OPENACC
#pragma acc parallel copy(a[0:n])
  a[0] = 1;
#pragma acc data copyin(table[0:k], v) copyin(v.data[0:v.len])
  {}
#pragma acc enter data create(a[0:m])
  if (LENGTH("freed") > 100) free(a);
#pragma acc exit data copyout(a[0:100])
#else
#pragma omp target map(a[0:n])
  a[0] = 1;
#pragma omp target data map(to : table[0:k], v.len, v.data[0:v.len])
  {}
#pragma omp target data map(to : a[0:1000]) if (argc == 0)
  {}
#pragma omp target enter data map(alloc : a[0:m])
  if (LENGTH("freed") > 100) free(a);
#pragma omp target exit data map(from : a[0:100])
#endif
  return 0;
}
