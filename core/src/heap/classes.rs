//! The sizes of slots in slabs: four classes for each doubling.

pub(super) const LARGEST_SLOT: u64 = 4096;
pub(super) const CLASSES: usize = 28;

/// The class whose slots hold the byte at offset `last`: steps of 16 up to 128, then quarters.
/// A size that is a multiple of a power of two gets slots that are too.
#[inline]
pub(super) const fn class_of(last: u32) -> usize {
    let shift = (last | 64).ilog2() - 2;
    ((last >> shift) + 4 * (shift - 4)) as usize
}

#[inline]
pub(super) const fn slot_size(class: usize) -> u32 {
    let class = class as u32;
    if class < 4 { 16 * (class + 1) } else { (class % 4 + 5) << (class / 4 + 3) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_size_gets_the_least_class_that_holds_it() {
        for size in 1..=LARGEST_SLOT as u32 {
            let class = class_of(size - 1);
            assert!(class < CLASSES && slot_size(class) >= size, "{size}");
            assert!(class == 0 || slot_size(class - 1) < size, "{size}");
            assert!(slot_size(class).trailing_zeros() >= size.trailing_zeros(), "{size}");
        }
    }
}
