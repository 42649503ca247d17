//! Finds a program and its libraries, and reads what they say of offloading. Nothing of them is run.

use anyhow::{Context, Result, bail};
use memchr::memmem;
use object::read::elf::{Dyn, ElfFile64};
use object::{LittleEndian, Object, ObjectSection, ObjectSymbol, elf};
use outboard_engine::{Image, ImageError};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;

/// The file that a shell would run for this name.
pub(super) fn locate(name: &OsStr) -> PathBuf {
    let folders = std::env::var_os("PATH").filter(|_| !name.as_bytes().contains(&b'/'));
    let mut places = folders.iter().flat_map(std::env::split_paths).map(|it| it.join(name));
    places.find(|path| path.is_file()).unwrap_or_else(|| name.into())
}

/// What the loader says that it would do with a program.
pub(super) struct Listing {
    /// Each library that it would load, by name, and where that is if it is found.
    pub(super) libraries: Vec<(String, Option<PathBuf>)>,
    pub(super) too_old: Vec<TooOld>,
}

/// A library that lacks a symbol version which a file needs, so that the program cannot start.
pub(super) struct TooOld {
    pub(super) library: PathBuf,
    pub(super) version: String,
    pub(super) needed_by: PathBuf,
}

/// Reads ``PROGRAM: LIBRARY: version `NAME' not found (required by FILE)``.
fn too_old(program: &Path, line: &[u8]) -> Option<TooOld> {
    fn split<'a>(text: &'a [u8], at: &str) -> Option<(&'a [u8], &'a [u8])> {
        memmem::find(text, at.as_bytes()).map(|start| (&text[..start], &text[start + at.len()..]))
    }
    let line = line.strip_prefix(program.as_os_str().as_bytes())?.strip_prefix(b": ")?;
    let (library, rest) = split(line, ": version `")?;
    let (version, file) = split(rest.strip_suffix(b")")?, "' not found (required by ")?;
    let [library, needed_by] = [library, file].map(|path| OsStr::from_bytes(path).into());
    Some(TooOld { library, version: String::from_utf8_lossy(version).into_owned(), needed_by })
}

pub(super) fn listing(program: &Path) -> Result<Listing> {
    let program = std::path::absolute(program)?;
    let listed = Command::new("ldd").arg(&program).env("LC_ALL", "C").output();
    let listed = listed.context("cannot run ldd, which lists a program's libraries")?;
    let read = |line: &[u8]| {
        let line = line.strip_prefix(b"\t")?;
        // A library that the program names by its path has no arrow.
        let (name, rest) = match memmem::find(line, b" => ") {
            Some(arrow) => (&line[..arrow], &line[arrow + 4..]),
            None => (&line[..memmem::rfind(line, b" (0x")?], line.contains(&b'/').then_some(line)?),
        };
        let path = memmem::rfind(rest, b" (0x").map(|end| OsStr::from_bytes(&rest[..end]).into());
        Some((String::from_utf8_lossy(name).into_owned(), path))
    };
    let output = [listed.stdout, listed.stderr].concat();
    let lines = || output.split(|&byte| byte == b'\n');
    Ok(Listing {
        libraries: lines().filter_map(read).collect(),
        too_old: lines().filter_map(|line| too_old(&program, line)).collect(),
    })
}

/// A file's bytes, of which only those that are looked at are read: libraries can have gigabytes.
pub(super) fn map(path: &Path) -> Result<memmap2::Mmap> {
    // Opening a pipe would wait for its writer.
    if !path.metadata()?.is_file() {
        bail!("it is not a plain file");
    }
    // SAFETY: the bytes are only read. A file that shrinks meanwhile ends the command, and harms nothing.
    Ok(unsafe { memmap2::Mmap::map(&std::fs::File::open(path)?) }?)
}

/// An executable or shared library.
pub(super) struct Binary<'a>(ElfFile64<'a, LittleEndian>);

impl<'a> Binary<'a> {
    pub(super) fn parse(bytes: &'a [u8]) -> Result<Self> {
        if bytes.starts_with(b"#!") {
            bail!("it is a script; name the program that it runs");
        }
        Ok(Self(ElfFile64::parse(bytes).context("it is not a whole 64-bit ELF file")?))
    }

    pub(super) fn machine(&self) -> u16 {
        self.0.elf_header().e_machine.get(LittleEndian).0
    }

    /// The names of the libraries that it was linked with.
    pub(super) fn needed(&self) -> Vec<&'a str> {
        let (sections, data) = (self.0.elf_section_table(), self.0.data());
        let Ok(Some((entries, link))) = sections.dynamic(LittleEndian, data) else {
            return Vec::new();
        };
        let names = sections.strings(LittleEndian, data, link).unwrap_or_default();
        let needed = entries.iter().filter(|entry| entry.d_tag(LittleEndian) == elf::DT_NEEDED);
        needed
            .filter_map(|entry| str::from_utf8(entry.string(LittleEndian, names).ok()?).ok())
            .collect()
    }

    /// Whether it calls this function in another file.
    pub(super) fn calls(&self, function: &str) -> bool {
        self.0.dynamic_symbols().any(|it| it.is_undefined() && it.name() == Ok(function))
    }

    pub(super) fn section(&self, name: &str) -> &'a [u8] {
        self.0.section_by_name(name).and_then(|section| section.data().ok()).unwrap_or_default()
    }

    /// The newest GCC that compiled any part of it, unless its notes have been stripped.
    pub(super) fn gcc_version(&self) -> Option<u32> {
        let notes = self.section(".comment").split(|&byte| byte == 0);
        let version = |note| str::from_utf8(note).ok()?.strip_prefix("GCC: ")?.split_once(") ");
        notes.filter_map(|note| outboard_engine::llvm_releases::major_of(version(note)?.1)).max()
    }

    pub(super) fn clang_images(&self) -> Vec<Result<Image<'a>, ImageError>> {
        Image::all_in(self.section(".llvm.offloading"))
    }

    /// Whether its table of offload entries has one for `requires unified_shared_memory`. That is
    /// where clang puts it from release 19 on.
    pub(super) fn requires_unified_memory(&self, has_short_entries: bool) -> bool {
        const REQUIREMENT: [u8; 4] = 0x10u32.to_le_bytes();
        const UNIFIED_MEMORY: u8 = 0x8;
        let (size, flags, data) = if has_short_entries { (32, 24, 28) } else { (56, 12, 40) };
        let tables = ["omp_offloading_entries", "llvm_offload_entries"].map(|it| self.section(it));
        let mut entries = tables.iter().flat_map(|table| table.chunks_exact(size));
        entries.any(|it| it[flags..].starts_with(&REQUIREMENT) && it[data] & UNIFIED_MEMORY != 0)
    }

    /// GCC keeps its images as strings of PTX, one for each object file.
    pub(super) fn gcc_images(&self) -> Vec<Result<Image<'a>, ImageError>> {
        let strings = self.section(".rodata").split(|&byte| byte == 0);
        strings.filter(|it| memmem::find(it, b"\n.target sm_").is_some()).map(Image::read).collect()
    }
}
