//! A kernel's `printf`: finds each argument in the bytes that it sent, and has the host's C library
//! convert them one by one.

use core::ffi::{c_char, c_int};

/// How a device lays out variadic arguments.
#[derive(Clone, Copy)]
pub(super) enum Packing {
    Aligned,
    Tight,
}

/// The highest number that a conversion such as `%2$d` can give, as in glibc.
const MOST_NUMBERED: usize = 4096;

/// Which argument it is, counted from 0.
#[derive(Clone, Copy)]
struct Slot(usize);

/// A width or precision.
#[derive(Clone, Copy)]
enum Amount {
    Written(c_int),
    Passed(Slot),
}

struct Conversion<'a> {
    flags: &'a [u8],
    width: Amount,
    /// Negative if there is none.
    precision: Amount,
    /// Of an integer.
    bits: u32,
    letter: u8,
    value: Slot,
}

enum Piece<'a> {
    Text(&'a [u8]),
    Conversion(Conversion<'a>),
}

#[derive(Default)]
pub(super) struct Format<'a> {
    pieces: Vec<Piece<'a>>,
    /// The size of each argument. Its place depends on those before it, which a format with
    /// numbered conversions may name later.
    sizes: Vec<usize>,
    offsets: Vec<usize>,
    pub(super) argument_bytes: usize,
}

fn take_while<'a>(rest: &mut &'a [u8], wanted: impl Fn(&u8) -> bool) -> &'a [u8] {
    let taken;
    (taken, *rest) = rest.split_at(rest.iter().take_while(|byte| wanted(byte)).count());
    taken
}

fn take(rest: &mut &[u8], prefix: &str) -> bool {
    rest.strip_prefix(prefix.as_bytes()).map(|after| *rest = after).is_some()
}

fn number(rest: &mut &[u8]) -> c_int {
    let digits = take_while(rest, u8::is_ascii_digit).iter();
    digits.fold(0, |sum: c_int, digit| sum.saturating_mul(10).saturating_add((digit - b'0').into()))
}

/// Takes the `2$` of `%2$d` or `*2$`.
fn numbered(rest: &mut &[u8]) -> Option<Slot> {
    let mut after = *rest;
    let index = (number(&mut after) as usize).checked_sub(1).filter(|&it| it < MOST_NUMBERED)?;
    take(&mut after, "$").then(|| *rest = after).map(|()| Slot(index))
}

impl<'a> Format<'a> {
    pub(super) fn parse(mut text: &'a [u8], packing: Packing) -> Self {
        let mut rest = take_while(&mut text, |&byte| byte != 0);
        let mut format = Self::default();
        while !rest.is_empty() {
            let start = rest;
            let piece = if take(&mut rest, "%%") {
                Piece::Text(b"%")
            } else if take(&mut rest, "%") {
                // What is no conversion is printed as it stands.
                let conversion = format.conversion(&mut rest);
                conversion
                    .map_or(Piece::Text(&start[..start.len() - rest.len()]), Piece::Conversion)
            } else {
                Piece::Text(take_while(&mut rest, |&byte| byte != b'%'))
            };
            format.pieces.push(piece);
        }
        for &size in &format.sizes {
            let at = match packing {
                Packing::Aligned => format.argument_bytes.next_multiple_of(size),
                Packing::Tight => format.argument_bytes,
            };
            format.offsets.push(at);
            format.argument_bytes = at + size;
        }
        format
    }

    /// The argument that a conversion has numbered, or else the next. One that no conversion names
    /// is taken for an `int`.
    fn slot(&mut self, numbered: Option<Slot>, size: usize) -> Slot {
        let slot = numbered.unwrap_or(Slot(self.sizes.len()));
        self.sizes.resize(self.sizes.len().max(slot.0 + 1), 4);
        self.sizes[slot.0] = size;
        slot
    }

    fn read(&self, Slot(index): Slot, arguments: &[u8]) -> Option<u64> {
        let (mut word, at, size) = ([0; 8], self.offsets[index], self.sizes[index]);
        word[..size].copy_from_slice(arguments.get(at..at + size)?);
        Some(u64::from_le_bytes(word))
    }

    fn amount(&mut self, rest: &mut &[u8]) -> Amount {
        if take(rest, "*") {
            Amount::Passed(self.slot(numbered(rest), 4))
        } else {
            Amount::Written(number(rest))
        }
    }

    fn conversion(&mut self, rest: &mut &'a [u8]) -> Option<Conversion<'a>> {
        let position = numbered(rest);
        let flags = take_while(rest, |byte| b"-+ #0".contains(byte));
        let width = self.amount(rest);
        let precision = if take(rest, ".") { self.amount(rest) } else { Amount::Written(-1) };
        let bits = match take_while(rest, |byte| b"hlLjzt".contains(byte)) {
            b"" if take(rest, "wf") || take(rest, "w") => number(rest).clamp(1, 64) as u32,
            b"" => 32,
            b"h" => 16,
            b"hh" => 8,
            _ => 64,
        };
        let letter = *rest.split_off_first()?;
        // On a GPU, `long double` is `double`.
        let size = match letter {
            b'c' => 4,
            b'd' | b'i' | b'o' | b'u' | b'x' | b'X' | b'b' | b'B' => {
                if bits <= 32 {
                    4
                } else {
                    8
                }
            }
            b'a' | b'A' | b'e' | b'E' | b'f' | b'F' | b'g' | b'G' | b's' | b'p' | b'n' => 8,
            _ => return None,
        };
        Some(Conversion { flags, width, precision, bits, letter, value: self.slot(position, size) })
    }

    /// The device addresses of the strings to print, without the null ones.
    pub(super) fn strings(&self, arguments: &[u8]) -> Vec<u64> {
        let addresses = self.pieces.iter().filter_map(|piece| match piece {
            Piece::Conversion(Conversion { letter: b's', value, .. }) => {
                self.read(*value, arguments)
            }
            _ => None,
        });
        addresses.filter(|&address| address != 0).collect()
    }

    /// The output, given the contents of [`Format::strings`]. `None` if an argument is missing.
    pub(super) fn render(&self, arguments: &[u8], strings: &[Vec<u8>]) -> Option<Vec<u8>> {
        let (mut output, mut strings) = (Vec::new(), strings.iter());
        for piece in &self.pieces {
            match piece {
                Piece::Text(text) => output.extend(*text),
                Piece::Conversion(conversion) => output
                    .extend(conversion.render(|slot| self.read(slot, arguments), &mut strings)?),
            }
        }
        Some(output)
    }
}

impl Conversion<'_> {
    fn render(
        &self,
        read: impl Fn(Slot) -> Option<u64>,
        strings: &mut core::slice::Iter<'_, Vec<u8>>,
    ) -> Option<Vec<u8>> {
        let amount = |amount| match amount {
            Amount::Written(amount) => Some(amount),
            Amount::Passed(slot) => read(slot).map(|word| word as c_int),
        };
        let (width, precision) = (amount(self.width)?, amount(self.precision)?);
        let (word, spare) = (read(self.value)?, 64 - self.bits);
        macro_rules! convert {
            ($length:literal, $value:expr) => {{
                let (format, value) =
                    ([b"%", self.flags, b"*.*", $length, &[self.letter, 0]].concat(), $value);
                // SAFETY: the format takes two `int`s and a value of this type, and `room` is true.
                measured(|to, room| unsafe {
                    libc::snprintf(to, room, format.as_ptr().cast(), width, precision, value)
                })
            }};
        }
        match self.letter {
            b'd' | b'i' => convert!(b"ll", ((word << spare) as i64) >> spare),
            b'o' | b'u' | b'x' | b'X' | b'b' | b'B' => convert!(b"ll", word << spare >> spare),
            b'c' => convert!(b"", word as c_int),
            b'p' => convert!(b"", word as usize),
            b's' if word == 0 => convert!(b"", c"(null)".as_ptr()),
            b's' => {
                convert!(b"", core::ffi::CStr::from_bytes_until_nul(strings.next()?).ok()?.as_ptr())
            }
            // The count would have to go to the device's memory.
            b'n' => Some(Vec::new()),
            _ => convert!(b"", f64::from_bits(word)),
        }
    }
}

/// Calls a `snprintf` for the length, and again for the bytes.
fn measured(print: impl Fn(*mut c_char, usize) -> c_int) -> Option<Vec<u8>> {
    let len = usize::try_from(print(core::ptr::null_mut(), 0)).ok()?;
    let mut bytes = vec![0u8; len + 1];
    print(bytes.as_mut_ptr().cast(), len + 1);
    bytes.truncate(len);
    Some(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn printed(text: &str, packing: Packing, arguments: &[&[u8]]) -> Option<String> {
        let format = Format::parse(text.as_bytes(), packing);
        format
            .render(&arguments.concat(), &[b"word\0".to_vec()])
            .map(|bytes| String::from_utf8(bytes).unwrap())
    }

    #[test]
    fn arguments_are_found_with_and_without_padding() {
        let (int, double) = ((-7i32).to_le_bytes(), 2.5f64.to_le_bytes());
        assert_eq!(printed("%d %.2Lf", Packing::Tight, &[&int, &double]).unwrap(), "-7 2.50");
        assert_eq!(
            printed("%d %.2f", Packing::Aligned, &[&int, &[9; 4], &double]).unwrap(),
            "-7 2.50"
        );
        assert_eq!(printed("%d %f", Packing::Aligned, &[&int, &double]), None);
    }

    #[test]
    fn lengths_stars_and_strings_are_honoured() {
        let (all, six, address) = ([0xff; 4], 6i32.to_le_bytes(), 64u64.to_le_bytes());
        assert_eq!(
            printed("%hhu %hx %u %w8d", Packing::Tight, &[&all[..]; 4]).unwrap(),
            "255 ffff 4294967295 -1"
        );
        assert_eq!(
            printed("%s|%-*.3s|", Packing::Tight, &[&[0; 8], &six, &address]).unwrap(),
            "(null)|wor   |"
        );
    }

    #[test]
    fn numbered_arguments_come_in_any_order_and_more_than_once() {
        let (int, double, address) =
            (5i32.to_le_bytes(), 2.5f64.to_le_bytes(), 64u64.to_le_bytes());
        let (text, wanted) = ("%3$s %2$*1$.1f %1$03d %1$d", "word   2.5 005 5");
        assert_eq!(printed(text, Packing::Tight, &[&int, &double, &address]).unwrap(), wanted);
        let padded: [&[u8]; 4] = [&int, &[9; 4], &double, &address];
        assert_eq!(printed(text, Packing::Aligned, &padded).unwrap(), wanted);
    }

    #[test]
    fn what_is_no_conversion_takes_no_argument() {
        assert_eq!(
            printed("100%% %y %0$d %9999$d %", Packing::Tight, &[]).unwrap(),
            "100% %y %0$d %9999$d %"
        );
    }
}
