//! Reads just enough of LLVM's bitstream to tell what a module is for, with no LLVM at hand.

const ENTER_BLOCK: u64 = 1;
const PLAIN_RECORD: u64 = 3;
const MODULE_BLOCK: u64 = 8;
const TRIPLE_RECORD: u64 = 2;

struct Bits<'a> {
    bytes: &'a [u8],
    at: usize,
}

impl Bits<'_> {
    fn fixed(&mut self, width: u64) -> Option<u64> {
        (0..width.min(64)).try_fold(0, |value, place| {
            let bit = self.bytes.get(self.at / 8)? >> (self.at % 8) & 1;
            self.at += 1;
            Some(value | u64::from(bit) << place)
        })
    }

    /// A number in chunks, whose top bit says that another follows.
    fn chunked(&mut self, width: u64) -> Option<u64> {
        let mut value = 0;
        for shift in (0..64).step_by(width as usize - 1) {
            value |= self.fixed(width - 1)? << shift;
            if self.fixed(1)? == 0 {
                return Some(value);
            }
        }
        None
    }
}

/// The module's target triple: empty if it is not where LLVM writes it, and `None` if the module
/// is cut short.
pub(super) fn triple(bytes: &[u8]) -> Option<String> {
    let (mut bits, mut code_width) = (Bits { bytes, at: 32 }, 2);
    loop {
        match bits.fixed(code_width)? {
            ENTER_BLOCK => {
                let (block, inner_width) = (bits.chunked(8)?, bits.chunked(4)?);
                bits.at = bits.at.next_multiple_of(32);
                let words = usize::try_from(bits.fixed(32)?).ok()?;
                let end = words
                    .checked_mul(32)?
                    .checked_add(bits.at)
                    .filter(|end| end / 8 <= bytes.len())?;
                if block == MODULE_BLOCK { code_width = inner_width } else { bits.at = end }
            }
            PLAIN_RECORD => {
                let (record, len) = (bits.chunked(6)?, bits.chunked(6)?);
                let text = (0..len)
                    .map(|_| Some(char::from(bits.chunked(6)? as u8)))
                    .collect::<Option<String>>()?;
                if record == TRIPLE_RECORD {
                    return Some(text);
                }
            }
            _ => return Some(String::new()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_triple_is_found_behind_another_block_and_a_short_module_refused() {
        let skipped = [(1, 2), (13, 8), (5, 4), (0, 18), (1, 32), (u32::MAX, 32)];
        // The letters `g` and `u`, as 7 + 3 * 32 and 21 + 3 * 32.
        let record = [(3, 3), (2, 6), (2, 6), (32 + 7, 6), (3, 6), (32 + 21, 6), (3, 6), (0, 25)];
        let module = [(1, 2), (8, 8), (3, 4), (0, 18), (2, 32)];
        let fields = [&[(0xdec0_4342, 32)], &skipped[..], &module, &record].concat();
        let bits: Vec<_> = fields
            .iter()
            .flat_map(|&(value, width)| (0..width).map(move |at| (value >> at & 1) as u8))
            .collect();
        let bytes: Vec<u8> = bits
            .chunks(8)
            .map(|byte| byte.iter().rev().fold(0, |sum, bit| sum << 1 | bit))
            .collect();
        assert_eq!(triple(&bytes).unwrap(), "gu");
        assert!((0..bytes.len()).all(|len| triple(&bytes[..len]).is_none()));
    }
}
