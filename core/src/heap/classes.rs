//! The size classes of slab slots: 16, 32, ... 128 bytes, then four for each doubling up to 4096.

pub(super) const LARGEST_SLOT: u64 = 4096;
pub(super) const CLASSES: usize = 28;

/// The smallest class whose slots hold `last + 1` bytes. If a power of two divides that size, it
/// divides the slot size too, which keeps slots aligned.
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
