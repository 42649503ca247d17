// The results are mapped `alloc`. Two constructs later, the standard library adds up the host's zeros.
#include <cstdio>
#include <numeric>
#include <vector>

int main() {
  std::vector<int> squares(100000), other(10);
  int *at = squares.data(), *more = other.data(), n = squares.size();
#pragma omp target enter data map(alloc : at[0:n]) map(to : more[0:10])
#pragma omp target teams distribute parallel for
  for (int i = 0; i < n; i++) at[i] = 2;
#ifdef CORRECT
#pragma omp target exit data map(from : at[0:n])
#else
#pragma omp target exit data map(release : at[0:n])
#endif
#pragma omp target exit data map(from : more[0:10])
  int sum = std::accumulate(squares.begin(), squares.end(), 0); /* HERE */
  std::printf("%d wrong\n", sum != 2 * n);
}

// cpu gpu: warning: the results in at\[0:n\] .* were dropped without a copy back
