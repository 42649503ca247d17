/* A halo exchange in which MPI is given device memory, with buffers that are freed and made again in
   every step. The heap then hands out the same addresses, and the same blocks, for other contents. */
#include "../programs/check.h"
#include <mpi.h>
enum { STEPS = 24 };

static int cell(int rank, int step, long index) { return rank * 1000003 + step * 7919 + index; }

static long wrong_in(const int *halo, long len, int rank, int step) {
  long wrong = 0;
#pragma omp target teams distribute parallel for is_device_ptr(halo) reduction(+ : wrong)
  for (long i = 0; i < len; i++) wrong += halo[i] != cell(rank, step, i);
  return wrong;
}

int main(int argc, char **argv) {
  int rank, ranks;
  need_devices();
  /* MPI looks for the thread's CUDA context as it starts. */
#pragma omp target
  ;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank), MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  int next = (rank + 1) % ranks, previous = (rank + ranks - 1) % ranks;
  /* From a slab, from a shared block, and from a block of their own. */
  const long lens[] = {16, 3000, 70000, 1 << 20, 300, 5 << 20};
  for (int step = 0; step < STEPS; step++) {
    long len = lens[step % COUNT(lens)];
    int *edge = malloc(len * sizeof *edge), *halo = omp_target_alloc(len * sizeof *halo, 0);
    MUST(edge && halo);
#pragma omp target data map(alloc : edge[0 : len])
    {
#pragma omp target teams distribute parallel for
      for (long i = 0; i < len; i++) edge[i] = cell(rank, step, i);
#pragma omp target data use_device_ptr(edge)
      MUST(MPI_Sendrecv(edge, len, MPI_INT, next, step, halo, len, MPI_INT, previous, step, MPI_COMM_WORLD,
                        MPI_STATUS_IGNORE) == MPI_SUCCESS);
    }
    long wrong = wrong_in(halo, len, previous, step);
    CHECK(!wrong, "rank %d, step %d: %ld of %ld cells are wrong", rank, step, wrong, len);
    omp_target_free(halo, 0), free(edge);
    /* Now and then the blocks go back to the driver, while the other rank may still have them open. */
    if (step % 7 == 6) MUST(!omp_pause_resource(omp_pause_soft, 0));
  }
  printf("rank %d of %d is right\n", rank, ranks);
  return MPI_Finalize();
}
