! A Fortran kernel hands arrays to the host and takes them back.
! needs: -12
! flags: -foffload-options=nvptx-none=-march=sm_53
program omp_fortran_reverse
  use omp_lib
  implicit none
  !$omp requires reverse_offload
  integer :: total
  logical :: on_host

  !$omp target map(from: total, on_host)
  on_host = omp_is_initial_device()
  call ask_the_host(total)
  !$omp end target
  if (on_host) error stop "the region ran on the host"
  if (total /= 8 * 5050) error stop "wrong total"
contains
  integer function factor()
    factor = merge(2, 0, omp_is_initial_device())
  end function

  subroutine ask_the_host(total)
    !$omp declare target
    integer :: total, cells(100), i, round
    cells = [(i, i=1, 100)]
    do round = 1, 3
      !$omp target device(ancestor: 1) map(tofrom: cells)
      cells = cells * factor()
      !$omp end target
    end do
    total = sum(cells)
  end subroutine
end program
