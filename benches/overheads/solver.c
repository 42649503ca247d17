/* A whole program: conjugate gradients for Poisson's equation on a small mesh, solved again for each
 * of many right-hand sides. An iteration is three regions, two of them with a reduction.
 * Usage: solver [REGIONS] */
#include "bench.h"
#include <math.h>

enum { SIDE = 128, ROW = SIDE + 2, CELLS = ROW * ROW, INNER = SIDE * SIDE };
#define AT(i) (((i) / SIDE + 1) * ROW + (i) % SIDE + 1)
#define LAPLACE(v, c) (4 * v[c] - v[c - 1] - v[c + 1] - v[c - ROW] - v[c + ROW])

/* Returns the number of regions run. */
static long solve(double *x, const double *b, double *r, double *p, double *q) {
  double rr = 0;
  long regions = 1;
#pragma omp target update to(b[0:CELLS])
#pragma omp target teams distribute parallel for reduction(+ : rr)
  for (int i = 0; i < INNER; i++) {
    int c = AT(i);
    x[c] = 0, p[c] = r[c] = b[c];
    rr += b[c] * b[c];
  }
  for (double goal = rr * 1e-22; rr > goal; regions += 3) {
    double pq = 0, next = 0;
    CHECK(regions < 3 * INNER);
#pragma omp target teams distribute parallel for reduction(+ : pq)
    for (int i = 0; i < INNER; i++) {
      int c = AT(i);
      q[c] = LAPLACE(p, c);
      pq += p[c] * q[c];
    }
    double alpha = rr / pq;
#pragma omp target teams distribute parallel for reduction(+ : next)
    for (int i = 0; i < INNER; i++) {
      int c = AT(i);
      x[c] += alpha * p[c], r[c] -= alpha * q[c];
      next += r[c] * r[c];
    }
    double beta = next / rr;
#pragma omp target teams distribute parallel for
    for (int i = 0; i < INNER; i++) p[AT(i)] = r[AT(i)] + beta * p[AT(i)];
    rr = next;
  }
#pragma omp target update from(x[0:CELLS])
  return regions;
}

int main(int argc, char **argv) {
  long wanted = argc > 1 ? atol(argv[1]) : 100000, regions = 0;
  double *all = calloc(6 * CELLS, sizeof *all);
  CHECK(all);
  double *x = all, *b = x + CELLS, *r = b + CELLS, *p = r + CELLS, *q = p + CELLS, *truth = q + CELLS;
#pragma omp target data map(to : x[0:CELLS], b[0:CELLS], r[0:CELLS], p[0:CELLS], q[0:CELLS])
  while (regions < wanted) {
    for (int i = 0; i < INNER; i++) truth[AT(i)] = random_below(1000) * 1e-3;
    for (int i = 0; i < INNER; i++) b[AT(i)] = LAPLACE(truth, AT(i));
    regions += solve(x, b, r, p, q);
    for (int i = 0; i < INNER; i++) CHECK(fabs(x[AT(i)] - truth[AT(i)]) < 1e-6);
  }
  report("regions", (double)regions, "count");
  return 0;
}
