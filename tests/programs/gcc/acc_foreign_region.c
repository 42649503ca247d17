/* When a synchronous compute region returns, the program's earlier CUDA work is over too, on the default
   stream and on a non-blocking one, so that the next region reads its result. */
#include "../foreign.h"

int main(void) {
  need_gpu();
  foreign_start();
  enum { N = 1 << 16 };
  unsigned *data = words(4 * N, OLD), *seen = words(4 * N, 0), *other = words(4 * N, 0);
  CU(cuMemcpyHtoD(result, words(4 * N, NEW), 4 * N));
#pragma acc data create(data[:N], seen[:N], other[:N])
  for (int round = 0; round < 3; round++) { /* the first is a control */
    void *stream = round == 2 ? nonblocking_stream : DEFAULT_STREAM;
#pragma acc update device(data[:N])
    CU(cuCtxSynchronize());
    late_copy(stream, acc_deviceptr(data), result, 4 * N, round ? SLOW_MS : 0);
    if (!round) CU(cuCtxSynchronize());
#pragma acc parallel loop present(other[:N])
    for (int i = 0; i < N; i++) other[i] = i;
    int busy = cuStreamQuery(stream);
#pragma acc parallel loop present(data[:N], seen[:N])
    for (int i = 0; i < N; i++) seen[i] = data[i];
#pragma acc update self(seen[:N])
    size_t stale = wrong(seen, 4 * N, NEW);
    EXPECT(!busy && !stale, "%s stream: its query gave %d after the region, and the next read %zu stale words of %d",
           stream ? "non-blocking" : "default", busy, stale, N);
  }
  CU(cuCtxSynchronize());
  return failed;
}
