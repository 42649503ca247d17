/* More lines than a profile shows by default: the file includes itself 40 times, with another line
 * number for each copy's update. */
#if __INCLUDE_LEVEL__ == 0
int main(void) {
  int x = 0;
#pragma omp target data map(to : x)
  {
#include "wide.c"
  }
}
#elif __INCLUDE_LEVEL__ <= 40
#line __INCLUDE_LEVEL__ "update.c"
#pragma omp target update to(x)
#include "wide.c"
#endif
