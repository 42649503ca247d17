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
#pragma omp target data map(to : value)
#pragma omp target map(from : seen)
    seen = 2 * value[0];
  }
  return seen;
}
