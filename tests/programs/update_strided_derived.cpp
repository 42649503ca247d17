// In a method of a derived class clang does not say where a strided member lies. The update is
// refused, and exact through a pointer to the member.
// needs: 22
// run:
// own
// run: directly
// own
// fails
// says: through a pointer to the member
#include "check.h"
struct Base { long id; };
struct Derived : Base {
  int line[8];
  void fetch(bool directly) {
    int *member = line;
    if (directly) {
#pragma omp target update from(line[2 : 3 : 2])
    } else {
#pragma omp target update from(member[2 : 3 : 2])
    }
  }
};

int main(int argc, char **) {
  need_devices();
  Derived object{{1}, {1, 1, 1, 1, 1, 1, 1, 1}};
#pragma omp target enter data map(to : object)
  object = {};
  object.fetch(argc > 1);
  for (int i = 0; i < 8; i++) MUST(object.line[i] == (i >= 2 && i % 2 == 0) && object.id == 0);
#pragma omp target exit data map(delete : object)
  return 0;
}
