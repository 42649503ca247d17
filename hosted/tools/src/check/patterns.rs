//! The words that the checker fills device memory with, and how they are known again later.
//!
//! New memory holds a NaN until something writes to it, both as a `float` and as a `double`. Its
//! low half names the block. Most arithmetic hands a NaN on unchanged, so a download can show which
//! block's unwritten bytes its values came from. As a pointer each of these words faults.

const UNWRITTEN: u32 = 0x7ffa_0000;
/// As a `double` this NaN is a signalling one, which arithmetic changes by setting [`QUIET`].
const GUARD: u32 = 0x7ff1_0000;
const QUIET: u32 = 0x0008_0000;
/// What an NVIDIA GPU makes of any NaN in arithmetic on `float`.
const PLAIN_NAN: u32 = 0x7fff_ffff;

/// The largest integer whose sum with a guard's pattern is taken to name that guard.
const LARGEST_ADDEND: u32 = 1 << 10;

/// A byte of a block's name. It is none that programs often write, such as a small number or the zero
/// that ends a string, since a byte that keeps its value is taken to be unwritten.
fn byte(id: u64, values: u64) -> u8 {
    // Near ids get distant names, or else `count[i] += 2` would make the name of another block.
    0x81 + (id % values * 26 % values) as u8
}

/// The low half of a block's patterns.
fn name(id: u64) -> u32 {
    u32::from_le_bytes([byte(id, 113), byte(id, 109), 0, 0])
}

/// What the block with this id holds until it is written.
pub(super) fn unwritten(id: u64) -> u32 {
    UNWRITTEN | name(id)
}

/// What its guards hold, and all of it once it is freed. Each block has its own, so that a copy from
/// one guard to another shows too.
///
/// The host's arithmetic would keep a NaN as it is, and so hide a write such as `a[n] += 1`. There
/// it is an ordinary small number, and dry runs find the reads.
pub(super) fn guard(id: u64, runs_on_host: bool) -> u32 {
    match runs_on_host {
        true => name(id) | u32::from_le_bytes([0, 0, byte(id, 107), 0xbc + (id % 5) as u8]),
        false => name(id) | GUARD,
    }
}

/// Whether this word may be the sum or difference of a small integer and the guard of a GPU's block.
pub(super) fn is_sum_with_guard(word: u32, id: u64) -> bool {
    word.cast_signed().unsigned_abs().abs_diff(guard(id, false)) <= LARGEST_ADDEND
}

/// Whether `count` words of `len` bytes that equal a pattern are more than random data would have.
pub(super) fn is_no_accident(count: u64, len: u64) -> bool {
    count > len >> 28 && (count > 1 || len <= 1 << 20)
}

/// The aligned words of `bytes`.
pub(super) fn words(bytes: &[u8]) -> impl Iterator<Item = u32> {
    bytes.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word))
}

/// What a scan has found in bytes that came from the device.
#[derive(Default)]
pub(super) struct Traces {
    pub(super) words: u64,
    /// The words that hold the block's own pattern.
    pub(super) unwritten: u64,
    /// The offsets of the first and the last of them.
    pub(super) extent: (u64, u64),
    /// How many runs they form.
    pub(super) gaps: u64,
    /// Those that start at a multiple of 8 bytes, as the padding of a structure never does.
    pub(super) aligned: u64,
    /// Another pattern, found twice in a row as in a `double`.
    pub(super) foreign: Option<u32>,
    /// Words that look like the sum of the block's pattern and an integer.
    pub(super) sums: u64,
    pub(super) plain_nans: u64,
    /// A word of about a guard's size, among integers that are all small.
    pub(super) outlier: Option<u32>,
}

impl Traces {
    /// Scans the next bytes, given the block's pattern. `start` is the address of the scan's first.
    pub(super) fn scan(&mut self, own: u32, start: u64, bytes: &[u8]) {
        // Either sign, since an integer may have been subtracted.
        let is_near = |word: u32| word.wrapping_sub(0x7fe0_0000) < 0x0040_0000;
        for part in bytes.chunks(1024) {
            // Without an early end this loop is vectorised.
            if words(part).fold(false, |any, word| any | is_near(word)) {
                let mut before = 0;
                for (offset, word) in (4 * self.words..).step_by(4).zip(words(part)) {
                    if word == own {
                        self.note_unwritten(offset, (start + offset).is_multiple_of(8));
                    } else if word == PLAIN_NAN {
                        self.plain_nans += 1;
                    } else {
                        // Equal sums of integers look like such a `double` too, so they count as both.
                        if before | QUIET == word | QUIET && names_a_block(before) {
                            self.foreign.get_or_insert(before);
                        }
                        self.sums += u64::from(is_near(word) && word != 0x8000_0000);
                    }
                    before = word;
                }
                self.outlier = self.outlier.or_else(|| outlier(part));
            }
            self.words += part.len() as u64 / 4;
        }
    }

    fn note_unwritten(&mut self, offset: u64, is_aligned: bool) {
        self.gaps += u64::from(self.unwritten == 0 || self.extent.1 + 4 != offset);
        self.extent = (if self.unwritten == 0 { offset } else { self.extent.0 }, offset);
        self.unwritten += 1;
        self.aligned += u64::from(is_aligned);
    }
}

/// Any word may be among random ones, or be the low half of a `double`. So the others must be small.
fn outlier(bytes: &[u8]) -> Option<u32> {
    let size = |word: u32| word.cast_signed().unsigned_abs();
    let mut large = words(bytes).filter(|&word| size(word) >= 1 << 24).peekable();
    let first = *large.peek()?;
    large.all(|word| size(word) & !0xffff == GUARD).then_some(first)
}

fn names_a_block(word: u32) -> bool {
    [UNWRITTEN, GUARD].contains(&(word & !0xffff))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn scan(own: u32, words: &[u32]) -> Traces {
        let mut traces = Traces::default();
        traces.scan(own, 0, &Vec::from_iter(words.iter().flat_map(|word| word.to_le_bytes())));
        traces
    }

    #[test]
    fn arithmetic_on_doubles_keeps_the_name_of_a_block_and_changes_a_guard() {
        for pattern in [unwritten(7), guard(7, false)] {
            let double = f64::from_bits(u64::from(pattern) * 0x1_0000_0001);
            let result = (core::hint::black_box(double) * 1.25).to_bits();
            let traces = scan(unwritten(8), &[1, 2, result as u32, (result >> 32) as u32]);
            assert_eq!(traces.foreign, Some(pattern));
            assert_eq!(result == double.to_bits(), pattern == unwritten(7));
        }
    }

    #[test]
    fn a_small_integer_does_not_turn_one_blocks_pattern_into_a_neighbours() {
        for (id, other) in (0..300).flat_map(|id| (1..=20).map(move |step| (id, id + step))) {
            assert!(unwritten(id).abs_diff(unwritten(other)) > LARGEST_ADDEND, "{id} {other}");
        }
        let traces = scan(unwritten(5), &[unwritten(5) + 512; 64]);
        assert_eq!((traces.sums, traces.words), (64, 64));
    }

    #[test]
    fn a_guard_among_small_integers_is_an_outlier_and_among_other_values_is_not() {
        let (word, small) = (guard(7, false), (-3i32).cast_unsigned());
        for sum in [word, word + 9, 9u32.wrapping_sub(word)] {
            assert_eq!(scan(0, &[1, small, sum]).outlier, Some(sum));
            assert!(is_sum_with_guard(sum, 7) && !is_sum_with_guard(sum, 8));
        }
        let high_half = (1.5f64.to_bits() >> 32) as u32;
        for others in [[word, high_half], [1, i32::MAX.cast_unsigned()], [0, 0x7ff0_0000]] {
            assert_eq!(scan(unwritten(1), &others).outlier, None);
        }
    }

    #[test]
    fn a_small_number_or_a_letter_changes_any_byte_of_a_pattern() {
        let all = (0..1 << 16).flat_map(|id| [guard(id, false), guard(id, true), unwritten(id)]);
        assert!(all.flat_map(u32::to_le_bytes).all(|byte| byte > b'~'));
    }

    #[test]
    fn gaps_are_counted_and_ordinary_values_leave_no_trace() {
        let own = unwritten(1);
        let traces = scan(own, &[0, own, 0, own, own, own + 5]);
        assert_eq!((traces.unwritten, traces.gaps, traces.aligned), (3, 2, 1));
        assert_eq!((traces.extent, traces.sums), ((4, 16), 1));
        let traces = scan(own, &[0, 0x8000_0000, !0, 1.5f32.to_bits(), f32::NAN.to_bits()]);
        assert_eq!((traces.unwritten, traces.foreign, traces.sums), (0, None, 0));
    }
}
