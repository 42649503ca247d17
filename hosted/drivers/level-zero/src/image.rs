//! What to hand Level Zero for an image: SPIR-V, a native binary, or OpenMP's container of either.
//!
//! The container, which compilers write for `spirv64-intel`, is an ELF file. A note describes each
//! alternative in it, and sections named after the alternative hold its parts.

use std::borrow::Cow;

use object::read::elf::{ElfFile64, SectionHeader};
use object::{Endianness, Object, ObjectSection};
use outboard_core::driver::{DriverError, DriverResult, Failure};

use crate::spirv;

const NOTE_OWNER: &[u8] = b"INTELONEOMPOFFLOAD";
const NOTE_VERSION: u32 = 1;
/// Index, format, compiler options and linker options, with a NUL between them.
const NOTE_ALTERNATIVE: u32 = 3;
const SECTION_PREFIX: &str = "__openmp_offload_spirv_";

/// One way to build an image.
pub(crate) struct Alternative<'a> {
    pub native: bool,
    pub options: String,
    /// Each becomes a module.
    pub parts: Vec<Cow<'a, [u8]>>,
}

/// The ways to build the image, best first: at least one.
pub(crate) fn alternatives(image: &[u8]) -> DriverResult<Vec<Alternative<'_>>> {
    let refuse = |text| Err(DriverError::new(Failure::Other, "load", text));
    let elf = ElfFile64::parse(image).ok();
    let notes = elf.as_ref().map(notes).unwrap_or_default();
    let (Some(elf), false) = (elf, notes.is_empty()) else {
        let native = !spirv::is_spirv(image);
        return Ok(vec![Alternative { native, options: String::new(), parts: vec![image.into()] }]);
    };
    if notes.iter().any(|&(kind, text)| kind == NOTE_VERSION && !text.starts_with(b"1.")) {
        return refuse("the OpenMP image is in a container of an unknown version");
    }
    let described = notes.iter().filter(|(kind, _)| *kind == NOTE_ALTERNATIVE);
    let found: Vec<_> = described.filter_map(|(_, text)| alternative(&elf, text)).collect();
    if found.is_empty() { refuse("the OpenMP image holds no code") } else { Ok(found) }
}

fn notes<'a>(elf: &ElfFile64<'a, Endianness>) -> Vec<(u32, &'a [u8])> {
    let (endian, mut found) = (elf.endian(), Vec::new());
    for section in elf.elf_section_table().iter() {
        let Ok(Some(notes)) = section.notes(endian, elf.data()) else { continue };
        let ours = notes.map_while(Result::ok).filter(|note| note.name() == NOTE_OWNER);
        found.extend(ours.map(|note| (note.n_type(endian).0, note.desc())));
    }
    found
}

fn alternative<'a>(elf: &ElfFile64<'a, Endianness>, note: &[u8]) -> Option<Alternative<'a>> {
    let mut fields = str::from_utf8(note).ok()?.split('\0');
    let (index, format) = (fields.next()?, fields.next()?);
    let native = match format {
        "0" => true,
        "1" => false,
        _ => return None,
    };
    let is_part = |name: &str| {
        name.strip_prefix(SECTION_PREFIX).and_then(|it| it.split('_').next()) == Some(index)
    };
    let sections = elf.sections().filter(|section| section.name().is_ok_and(is_part));
    let parts = sections.map(|it| it.data().ok().filter(|data| !data.is_empty()).map(Cow::from));
    let mut parts = parts.collect::<Option<Vec<_>>>().filter(|parts| !parts.is_empty())?;
    if let [whole] = &mut parts[..]
        && spirv::is_spirv(whole)
        && let Some(patched) = spirv::with_variables_exported(whole)
    {
        *whole = patched.into();
    }
    let options = fields.filter(|it| !it.is_empty()).collect::<Vec<_>>().join(" ");
    Some(Alternative { native, options, parts })
}

/// The SPIR-V of a part. Intel's native binaries may keep the one they were built from.
pub(crate) fn spirv_of(part: &[u8]) -> Option<&[u8]> {
    if spirv::is_spirv(part) {
        return Some(part);
    }
    ElfFile64::<Endianness>::parse(part).ok()?.section_by_name(".spv")?.data().ok()
}
