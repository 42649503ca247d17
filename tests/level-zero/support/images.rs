//! Images in each format that the driver takes.

use std::path::Path;

use object::write::Object;
use object::{Architecture, BinaryFormat, Endianness, SectionKind};

/// One of the files in `kernels/`, as `run` has compiled it.
pub fn spirv(name: &str) -> Result<Vec<u8>, String> {
    let folder = std::env::var_os("OUTBOARD_TEST_ZE_KERNELS")
        .ok_or("no SPIR-V is built: use tests/level-zero/run")?;
    Ok(std::fs::read(Path::new(&folder).join(name).with_extension("spv")).unwrap())
}

fn elf<'a>(sections: impl IntoIterator<Item = (String, &'a [u8])>) -> Vec<u8> {
    const INTEL_GRAPHICS: u16 = 205;
    let mut file = Object::new(BinaryFormat::Elf, Architecture::X86_64, Endianness::Little);
    for (name, data) in sections {
        let kind = if name.starts_with(".note") { SectionKind::Note } else { SectionKind::Other };
        let section = file.add_section(Vec::new(), name.into_bytes(), kind);
        file.append_section_data(section, data, 4);
    }
    let mut bytes = file.write().unwrap();
    bytes[18..20].copy_from_slice(&INTEL_GRAPHICS.to_le_bytes());
    bytes
}

/// The test driver's native format, with or without a copy of the SPIR-V where Intel's keeps it.
pub fn native(spirv: &[u8], keeps_spirv: bool) -> Vec<u8> {
    let names = [".text.test", ".spv"].into_iter().take(1 + usize::from(keeps_spirv));
    elf(names.map(|name| (name.to_owned(), spirv)))
}

/// OpenMP's container. Each alternative is its format and options, NUL between, and its parts.
pub fn container(version: &str, alternatives: &[(&str, &[&[u8]])]) -> Vec<u8> {
    let (mut notes, mut sections) = (Vec::new(), Vec::new());
    let mut note = |kind: u32, text: &str| {
        let owner = "INTELONEOMPOFFLOAD\0";
        notes.extend([owner.len() as u32, text.len() as u32, kind].map(u32::to_le_bytes).concat());
        for field in [owner, text] {
            notes.extend(field.bytes());
            notes.resize(notes.len().next_multiple_of(4), 0);
        }
    };
    note(1, version);
    note(2, &alternatives.len().to_string());
    for (index, (description, parts)) in alternatives.iter().enumerate() {
        note(3, &format!("{index}\0{description}"));
        for (number, &part) in parts.iter().enumerate() {
            let suffix = if parts.len() > 1 { format!("_{number}") } else { String::new() };
            sections.push((format!("__openmp_offload_spirv_{index}{suffix}"), part));
        }
    }
    elf(sections.into_iter().chain([(".note.inteloneompoffload".to_owned(), &notes[..])]))
}
