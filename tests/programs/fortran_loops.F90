! A loop that teams share visits each iteration once, and its reduction adds them all.
! needs: gpu 21+
program loops
  implicit none
  integer, parameter :: n = 100000
  integer :: visits(n), i
  integer(8) :: total

  visits = 0
  total = 0
  !$omp target teams distribute parallel do map(tofrom: visits) reduction(+: total)
  do i = 1, n
    visits(i) = visits(i) + 1
    total = total + i
  end do
  if (any(visits /= 1)) error stop "an iteration was missed or repeated"
  if (total /= 5000050000_8) error stop "wrong sum"
end program
