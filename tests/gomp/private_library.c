/* A library with a region and a task, for a program that has no libgomp of its own. The task is run only
   if `taskwait` reaches the copy of libgomp that has it. */
int twice(int given) {
  static int value[1];
  int seen = 0;
#pragma omp parallel num_threads(1)
  {
#pragma omp task
    value[0] = given;
#pragma omp taskwait
#ifndef ON_HOST
#pragma omp target data map(to : value)
#pragma omp target map(from : seen)
#endif
    seen = 2 * value[0];
  }
  return seen;
}

#ifdef IN_CONSTRUCTOR
__attribute__((constructor)) static void start(void) {
#pragma omp parallel num_threads(3)
  if (__builtin_omp_get_thread_num()) {
#pragma omp taskwait
  }
}
#endif
