// A private copy of a view still points to the host's vector.
#include <cstdio>
#include <vector>

struct View {
  const double *data;
  int size;
};

int main() {
  std::vector<double> values(50, 2);
  const double *data = values.data();
  double sum = 0;
#ifdef CORRECT
#pragma omp target data map(to : data[0:50]) use_device_ptr(data)
#endif
  {
    View view{data, 50};
#pragma omp target firstprivate(view) map(tofrom : sum) /* HERE */
    for (int i = 0; i < view.size; i++) sum += view.data[i];
  }
  std::printf("%d wrong\n", sum != 100);
}

// cpu: error: kernel main:\d+ follows the pointer at byte 0 of view
// gpu: error: a fault on
