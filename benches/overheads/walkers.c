/* A whole program: each of eight threads moves its own particles, as a Monte Carlo code does. A step
 * sends a trial position and weights with map(always), runs a kernel of a few microseconds, and reads
 * the distances back to decide on the move.
 * Usage: walkers [REGIONS] */
#include "bench.h"
#include <math.h>
#include <omp.h>

enum { PARTICLES = 384 };

static void walk(int steps, unsigned seed) {
  double *position = host_alloc(3 * PARTICLES * sizeof(double)), *trial = host_alloc(3 * sizeof(double));
  double *weight = host_alloc(PARTICLES * sizeof(double)), *distance = host_alloc(PARTICLES * sizeof(double));
  for (int i = 0; i < 3 * PARTICLES; i++) position[i] = rand_r(&seed) % 100;
  for (int i = 0; i < PARTICLES; i++) weight[i] = 1;
#pragma omp target data map(to : position[0:3 * PARTICLES]) map(alloc : trial[0:3], weight[0:PARTICLES], distance[0:PARTICLES])
  for (int step = 0; step < steps; step++) {
    int watched = step % PARTICLES;
    for (int k = 0; k < 3; k++) trial[k] = rand_r(&seed) % 100;
#pragma omp target teams distribute parallel for map(always, to : trial[0:3], weight[0:PARTICLES]) map(always, from : distance[0:PARTICLES])
    for (int i = 0; i < PARTICLES; i++) {
      double sum = 0;
      for (int k = 0; k < 3; k++) sum += (position[3 * i + k] - trial[k]) * (position[3 * i + k] - trial[k]);
      distance[i] = weight[i] * sum;
    }
    double expected = 0;
    for (int k = 0; k < 3; k++) expected += pow(position[3 * watched + k] - trial[k], 2);
    CHECK(distance[watched] == weight[watched] * expected);
    weight[watched] = 1 + (expected < 5000);
  }
  free(position), free(trial), free(weight), free(distance);
}

int main(int argc, char **argv) {
  int regions = argc > 1 ? atoi(argv[1]) : 100000;
#pragma omp parallel num_threads(THREADS)
  walk(regions / THREADS, (unsigned)omp_get_thread_num());
  report("regions", regions, "count");
  return 0;
}
