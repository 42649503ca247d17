//! The tables in which GCC's device library looks up the functions of an `indirect` clause.
//!
//! Each entry is a function's address on the host and then its address on the device.

/// The entries and a final 0. Images of GCC 14 and 15 build their own hash table from this.
pub(super) fn list(entries: &[[u64; 2]]) -> Vec<u64> {
    [entries.as_flattened(), &[0]].concat()
}

/// The hash table that images of GCC 16 search. They too could build it from the list, but only the
/// first team does, and the others do not wait for it.
pub(super) fn hash_table(entries: &[[u64; 2]]) -> Vec<u64> {
    // The device finds the size by its place in a list, which has the last prime before each power
    // of two from 8 on. A search ends at an empty slot, so half of them are left empty.
    let bits = (entries.len() * 2).max(4).ilog2() + 2;
    let is_prime = |n: &u64| (2..=n.isqrt()).all(|divisor| !n.is_multiple_of(divisor));
    let size = (0..1 << bits).rfind(is_prime).expect("7 is prime");
    let mut slots = vec![[0; 2]; size as usize];
    for &entry in entries {
        let hash = u64::from((entry[0] ^ entry[0] >> 32) as u32);
        let (mut place, step) = (hash % size, 1 + hash % (size - 2));
        while slots[place as usize] != [0; 2] {
            place = (place + step) % size;
        }
        slots[place as usize] = entry;
    }
    let (count, deleted, place_of_size) = (entries.len() as u64, 0, u64::from(bits - 3));
    [&[size, count, deleted, place_of_size], slots.as_flattened()].concat()
}
