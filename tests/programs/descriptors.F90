! Allocatable and pointer arrays, alone and in a derived type, keep their bounds on the device and
! their host addresses on the host.
! flang 19 does not map the data of an allocatable component.
! needs: 21+
program descriptors
  implicit none
  type :: field
    integer :: steps
    real, allocatable :: values(:, :)
  end type
  type(field) :: f
  integer, target :: store(100)
  integer, pointer :: window(:)
  integer :: i, round, low
  logical :: on_host(1)

  store = 0
  do round = 1, 3
    allocate (f%values(-round:5, 4), source=1.0)
    window => store(10 * round:10 * round + 4)
    on_host = .false.
    !$omp target map(tofrom: f%values, window) map(to: on_host) map(from: low)
    on_host(1) = .true.
    low = lbound(f%values, 1)
    f%values(-round, 4) = 7.0
    do i = 1, size(window)
      window(i) = round
    end do
    !$omp end target
    if (on_host(1) .or. low /= -round .or. f%values(-round, 4) /= 7.0) error stop "wrong on the device"
    if (.not. associated(window, store(10 * round:10 * round + 4))) error stop "the pointer changed"
    deallocate (f%values)
  end do
  if (sum(store) /= 30) error stop "wrong sum"
end program
