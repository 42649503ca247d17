//! How many parameters each kernel of an image has.
//!
//! The driver describes one parameter at a time, and shows their end only by failing, which
//! compute-sanitizer reports as an error of the program. So the number is read from the image.

use object::read::elf::ElfFile64;
use object::{LittleEndian, Object, ObjectSection, elf::ELFMAG};
use std::collections::HashMap;

pub(crate) const FAT_BINARY: &[u8] = &0xba55_ed50u32.to_le_bytes();

/// By the kernel's name. It lacks the kernels of a fat binary whose code is compressed.
pub(crate) type Counts = HashMap<Vec<u8>, u32>;

pub(crate) fn count(image: &[u8]) -> Counts {
    if image.starts_with(FAT_BINARY) {
        // Its cubins are for several GPUs, but agree on the parameters. Where a cubin ends does not
        // matter, since its header says where its parts are.
        let cubins = memchr::memmem::find_iter(image, &ELFMAG);
        cubins.flat_map(|start| in_cubin(&image[start..])).collect()
    } else if image.starts_with(&ELFMAG) {
        in_cubin(image)
    } else {
        in_ptx(&String::from_utf8_lossy(image))
    }
}

fn in_cubin(image: &[u8]) -> Counts {
    let Ok(file) = ElfFile64::<LittleEndian>::parse(image) else { return Counts::new() };
    let kernels = file.sections().filter_map(|section| {
        let name = section.name_bytes().ok()?.strip_prefix(b".nv.info.")?;
        Some((name.to_vec(), in_attributes(section.data().ok()?)?))
    });
    kernels.collect()
}

/// Each attribute has a format, a kind and a 16-bit value, which in one format is the length of
/// the bytes that follow. `None` if the kernel has parameters of a kind that is not known here.
fn in_attributes(mut attributes: &[u8]) -> Option<u32> {
    const WITH_BYTES: u8 = 4;
    const PARAMETER: u8 = 0x17;
    const PARAMETER_BYTES: u8 = 0x19;
    const LARGE_PARAMETER: u8 = 0x45;
    let (mut count, mut has_any) = (0, false);
    while let &[format, kind, low, high, ref rest @ ..] = attributes {
        let value = u16::from_le_bytes([low, high]);
        count += u32::from(matches!(kind, PARAMETER | LARGE_PARAMETER));
        has_any |= kind == PARAMETER_BYTES && value != 0;
        attributes = rest.get(if format == WITH_BYTES { value.into() } else { 0 }..)?;
    }
    (count != 0 || !has_any).then_some(count)
}

/// A kernel's head is `.entry NAME`, and then any parameters in brackets.
fn in_ptx(text: &str) -> Counts {
    let code = without_comments(text);
    let kernels = code.split(".entry").skip(1).filter_map(|kernel| {
        let head = kernel.split(['{', ';']).next()?;
        let name = head.split(|c: char| c == '(' || c.is_whitespace()).find(|it| !it.is_empty())?;
        Some((name.into(), head.matches(".param").count() as u32))
    });
    kernels.collect()
}

/// Leaves out strings too, since a file's name can hold anything.
fn without_comments(mut text: &str) -> String {
    let mut code = String::with_capacity(text.len());
    while let Some(start) = text.find(['/', '"']) {
        let (before, rest) = text.split_at(start);
        let pairs = [("//", "\n"), ("/*", "*/"), ("\"", "\""), ("/", "")];
        let after = pairs.into_iter().find_map(|(opening, closing)| {
            Some(rest.strip_prefix(opening)?.split_once(closing).map_or("", |it| it.1))
        });
        code.extend([before, " "]);
        text = after.unwrap_or_default();
    }
    code + text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ptx_is_read_whatever_its_layout_and_comments() {
        let text = "// .entry gone(.param .u8 a)\n.file 1 \"a/*b.entry c\"\n\
            .visible .entry two(.param .u64 a, /* .param */\n .param .align 8 .b8 b[24])\n\
            .maxntid 32 { .param .b32 inner; }\n\
            .func helper(.param .u32 x) { }\n.entry\tnone\n{ }\n.entry empty ( ) { }\0";
        let expected = [("two", 2), ("none", 0), ("empty", 0)];
        assert_eq!(count(text.as_bytes()), expected.map(|(name, n)| (name.into(), n)).into());
    }

    #[test]
    fn attributes_are_counted_or_given_up_on() {
        let parameter = [&[4, 0x17, 12, 0][..], &[0x17; 12]].concat();
        let (bytes, other) = ([3, 0x19, 16, 0], [1, 0x35, 0, 0]);
        assert_eq!(in_attributes(&[&other[..], &parameter, &bytes, &parameter].concat()), Some(2));
        assert_eq!(in_attributes(&other), Some(0));
        assert_eq!(in_attributes(&bytes), None);
        assert_eq!(in_attributes(&parameter[..9]), None);
    }
}
