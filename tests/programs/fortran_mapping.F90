! Scalars, arrays, sections and a module's variable move as their clauses say.
module state
  implicit none
  integer :: offset = 40
  !$omp declare target (offset)
end module

program mapping
  use state
  implicit none
  integer :: whole(100), part(100), kept(8), answer, i
  real(8) :: scale, scaled
  integer, allocatable :: grown(:)

  whole = [(i, i = 1, 100)]
  part = 0
  scale = 1.5d0
  !$omp target map(to: whole) map(from: part(11:20), scaled, answer)
  do i = 11, 20
    part(i) = 2 * whole(i)
    whole(i) = -1
  end do
  scaled = 2 * scale
  answer = offset + 2
  !$omp end target
  if (sum(whole) /= 5050) error stop "it ran on the host, or an array that is mapped `to` came back"
  if (sum(part) /= 310 .or. part(11) /= 22 .or. part(20) /= 40) error stop "wrong section"
  if (scaled /= 3d0 .or. answer /= 42) error stop "wrong scalars"

  kept = 1
  !$omp target enter data map(to: kept)
  kept(3:4) = 2
  !$omp target update to(kept)
  kept = 2
  !$omp target map(tofrom: kept)
  do i = 1, 8
    kept(i) = 10 * kept(i)
  end do
  !$omp end target
  if (any(kept /= 2)) error stop "an array that is still mapped came back"
  !$omp target exit data map(from: kept)
  if (any(kept /= [10, 10, 20, 20, 10, 10, 10, 10])) error stop "wrong after the update"

! flang 18 cannot map an allocatable array.
#if __flang_major__ > 18
  allocate (grown(-2:3), source=5)
  !$omp target map(tofrom: grown)
  grown(-2) = lbound(grown, 1) + grown(3)
  !$omp end target
  if (any(grown /= [3, 5, 5, 5, 5, 5])) error stop "wrong allocatable array"
#endif
end program
