! A section that runs past what `allocate` gave. With `ok` it fits, and the descriptors raise no alarm.
! needs: 21+
! flags: -g
! check: ok
! never: outboard:
! check: past
! fails
! says: \(808 bytes\) runs past the end of its host allocation of 800 bytes\n +mapped .*\n.*8 bytes past the end\n +allocated at \S*check_host_allocate.F90:17\n
program check_host_allocate
  implicit none
  real(8), allocatable :: a(:)
  character(8) :: which
  integer :: n

  call get_command_argument(1, which)
  n = merge(101, 100, which == 'past')
  allocate(a(100))
  a = 1
  !$omp target data map(to: a(1:n))
  !$omp end target data
  deallocate(a)
end program
