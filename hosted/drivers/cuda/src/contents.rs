//! What an image defines, and how many parameters each of its kernels has.
//!
//! The driver reveals that a name is absent, or that a kernel has no more parameters, only by
//! failing a call. compute-sanitizer reports each such failure as an error of the program. So we
//! read both from the image instead.

use object::read::elf::ElfFile64;
use object::{LittleEndian, Object, ObjectSection, ObjectSymbol, SymbolKind, elf::ELFMAG};
use std::collections::{HashMap, HashSet};

pub(crate) const FAT_BINARY: &[u8] = &0xba55_ed50u32.to_le_bytes();

type Counts = HashMap<Vec<u8>, u32>;
type Names = HashSet<Vec<u8>>;

/// Whatever is missing here is asked of the driver.
#[derive(Default)]
pub(crate) struct Contents {
    /// By the kernel's name. It lacks the kernels of a fat binary whose code is compressed.
    pub(crate) parameters: Counts,
    /// Supersets of the names of the kernels and of the variables, or `None` if those are unknown.
    pub(crate) kernels: Option<Names>,
    pub(crate) variables: Option<Names>,
}

impl Contents {
    pub(crate) fn read(image: &[u8]) -> Self {
        if image.starts_with(FAT_BINARY) {
            // Its cubins are for several GPUs, but agree on the parameters. Where a cubin ends does
            // not matter, since its header says where its parts are.
            let cubins = memchr::memmem::find_iter(image, &ELFMAG);
            let parameters = cubins.flat_map(|start| of_cubin(&image[start..]).parameters);
            Self { parameters: parameters.collect(), ..Self::default() }
        } else if image.starts_with(&ELFMAG) {
            of_cubin(image)
        } else {
            of_ptx(&String::from_utf8_lossy(image))
        }
    }
}

/// Whether the image may call `printf`. A fat binary's symbols cannot be seen, so it may.
pub(crate) fn may_print(image: &[u8]) -> bool {
    image.starts_with(FAT_BINARY) || memchr::memmem::find(image, b"vprintf").is_some()
}

/// Whether the name is known to be none of these.
pub(crate) fn lacks(names: &Option<Names>, name: &[u8]) -> bool {
    names.as_ref().is_some_and(|names| !names.contains(name))
}

fn of_cubin(image: &[u8]) -> Contents {
    let Ok(file) = ElfFile64::<LittleEndian>::parse(image) else { return Contents::default() };
    let parameters = file.sections().filter_map(|section| {
        let name = section.name_bytes().ok()?.strip_prefix(b".nv.info.")?;
        Some((name.to_vec(), in_attributes(section.data().ok()?)?))
    });
    let names = |is_code: bool| {
        let symbols = file.symbols().filter(|it| (it.kind() == SymbolKind::Text) == is_code);
        let names = symbols.map(|symbol| Some(symbol.name_bytes().ok()?.to_vec()));
        file.symbols().next().and(names.collect())
    };
    Contents { parameters: parameters.collect(), kernels: names(true), variables: names(false) }
}

/// Counts the parameters in a kernel's `.nv.info` section. Returns `None` if the kernel has
/// parameters of a kind that is not known here.
///
/// Each attribute has a format byte, a kind byte and a 16-bit value. In the format `WITH_BYTES`,
/// the value is the length of the data that follows.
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

/// A kernel's head is `.entry NAME`, and then any parameters in brackets. A variable is declared by a
/// statement with the word `.global` or `.const`.
fn of_ptx(text: &str) -> Contents {
    let code = without_comments(text);
    let kernels = code.split(".entry").skip(1).filter_map(|kernel| {
        let head = kernel.split(['{', ';']).next()?;
        let name = head.split(|c: char| c == '(' || c.is_whitespace()).find(|it| !it.is_empty())?;
        Some((name.into(), head.matches(".param").count() as u32))
    });
    let parameters: Counts = kernels.collect();
    // Instructions such as `ld.global` match too, which only adds words.
    let declares = |statement: &&str| statement.contains(".global") || statement.contains(".const");
    let is_in_name = |c: char| c.is_alphanumeric() || matches!(c, '_' | '$' | '%');
    let words = code.split(';').filter(declares).flat_map(|it| it.split(|c| !is_in_name(c)));
    let (kernels, variables) =
        (parameters.keys().cloned().collect(), words.map(Vec::from).collect());
    Contents { parameters, kernels: Some(kernels), variables: Some(variables) }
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
        let contents = Contents::read(text.as_bytes());
        assert_eq!(contents.parameters, expected.map(|(name, n)| (name.into(), n)).into());
        assert!(lacks(&contents.kernels, b"gone") && !lacks(&contents.kernels, b"none"));
    }

    #[test]
    fn a_variable_is_absent_only_if_nothing_could_declare_it() {
        let text =
            b".visible.global .u32 a, b$1[2]={1,2}; .const\n.u8 c; // .global .u8 d;\n.entry e { }";
        let Contents { variables, .. } = Contents::read(text);
        let lacked = ["a", "b$1", "c", "d", "e"].map(|name| lacks(&variables, name.as_bytes()));
        assert_eq!(lacked, [false, false, false, true, true]);
        assert!(!lacks(&Contents::read(FAT_BINARY).variables, b"any"));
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
