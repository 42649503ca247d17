//! From an address in the program's code to its function and line.

use crate::symbols::{Source, demangle, is_system_header};
use addr2line::gimli::{Dwarf, EndianSlice, LittleEndian};
use core::fmt;
use object::read::elf::ElfFile64;
use object::{Object, ObjectSection, ObjectSymbol, SymbolKind};
use outboard_core::Span;
use outboard_process::files;
use parking_lot::Mutex;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// The libraries that call us on the program's behalf.
const OPENMP_RUNTIMES: [&str; 4] = ["libomp.", "libomp-", "libgomp.", "libgomp-"];

/// A code address, relative to its file and not to where that was loaded.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Code {
    file: PathBuf,
    address: u64,
}

impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}+{:#x}", self.file.file_name().unwrap_or_default().display(), self.address)
    }
}

impl Code {
    /// `None` if the address is in no file, in Outboard itself, or in an OpenMP runtime.
    pub(super) fn of_program(address: usize) -> Option<Self> {
        Self::in_file(&files::at(address as u64)?, address as u64)
    }

    fn in_file(found: &files::File, address: u64) -> Option<Self> {
        if found.is_ours() {
            return None;
        }
        // The program may change its folder before the file is read.
        let file = match found.is_executable() {
            // The first is gone once the first thread has ended. Under qemu-user the second is qemu.
            true => std::fs::read_link("/proc/self/exe")
                .or_else(|_| std::fs::read_link("/proc/thread-self/exe")),
            false => std::path::absolute(found.path()),
        };
        let file = file.ok()?;
        let name = file.file_name().unwrap_or_default().as_bytes();
        let is_go_between =
            OPENMP_RUNTIMES.iter().any(|prefix| name.starts_with(prefix.as_bytes()));
        (!is_go_between).then(|| Self { file, address: address - found.bias })
    }
}

type Bytes = EndianSlice<'static, LittleEndian>;

struct Tables {
    elf: ElfFile64<'static, object::LittleEndian>,
    lines: Option<addr2line::Context<Bytes>>,
}

/// Maps the file for the rest of the process. Only the pages that are read take memory.
fn map(path: &Path) -> Option<&'static [u8]> {
    // An image's path names a descriptor, which the program may have closed and used for a pipe.
    let file = std::fs::File::open(Some(path).filter(|path| path.is_file())?).ok()?;
    // SAFETY: the loader has mapped the file too, so whoever changes it breaks the program anyway.
    Some(Box::leak(Box::new(unsafe { memmap2::Mmap::map(&file) }.ok()?)))
}

impl Tables {
    fn read(path: &Path) -> Option<Self> {
        let elf = ElfFile64::parse(map(path)?).ok()?;
        // A compressed section counts as absent.
        let plain = |name| match elf.section_by_name(name)?.uncompressed_data().ok()? {
            std::borrow::Cow::Borrowed(bytes) => Some(bytes),
            std::borrow::Cow::Owned(_) => None,
        };
        let dwarf = Dwarf::load(|id| {
            Ok::<_, ()>(EndianSlice::new(plain(id.name()).unwrap_or_default(), LittleEndian))
        });
        Some(Self { lines: addr2line::Context::from_dwarf(dwarf.ok()?).ok(), elf })
    }

    fn symbol(&self, address: u64) -> Option<String> {
        let mut symbols = self.elf.symbols().chain(self.elf.dynamic_symbols());
        let symbol =
            symbols.find(|symbol| address.wrapping_sub(symbol.address()) < symbol.size())?;
        symbol.name().ok().map(demangle)
    }

    /// The place in each of the functions that were inlined there, innermost first.
    fn lines(&self, address: u64) -> impl Iterator<Item = Source> {
        let frames = self.lines.as_ref().map(|lines| lines.find_frames(address).skip_all_loads());
        let mut frames = frames.and_then(Result::ok);
        core::iter::from_fn(move || self.line(frames.as_mut()?.next().ok()??, address))
    }

    fn line(&self, frame: addr2line::Frame<'_, Bytes>, address: u64) -> Option<Source> {
        let function =
            frame.function.and_then(|function| Some(demangle(&function.raw_name().ok()?)));
        let location = frame.location?;
        let file = Path::new(location.file?);
        // As the compiler was given it, which is how it names the file for constructs.
        let folder = self.lines.as_ref()?.find_dwarf_and_unit(address).skip_all_loads()?.comp_dir;
        let here = std::ffi::OsStr::from_bytes(folder.map_or(&[], |folder| folder.slice()));
        Some(Source {
            file: file.strip_prefix(here).unwrap_or(file).to_string_lossy().into_owned(),
            function: function.or_else(|| self.symbol(address)).unwrap_or_default(),
            line: location.line?,
            column: location.column.unwrap_or(0),
        })
    }
}

fn with_tables<T>(path: &Path, read: impl FnOnce(&Tables) -> T) -> Option<T> {
    static FILES: Mutex<Vec<(PathBuf, Option<Tables>)>> = Mutex::new(Vec::new());
    let mut files = FILES.lock();
    let at = files.iter().position(|(known, _)| known == path).unwrap_or_else(|| {
        files.push((path.to_owned(), Tables::read(path)));
        files.len() - 1
    });
    files[at].1.as_ref().map(read)
}

/// The innermost line there that the user wrote, or else the innermost.
pub(super) fn resolve(code: &Code) -> Source {
    let read = |tables: &Tables| {
        tables.lines(code.address).next().unwrap_or_else(|| Source {
            function: tables.symbol(code.address).unwrap_or_default(),
            ..Source::default()
        })
    };
    resolve_outside_headers(code).or_else(|| with_tables(&code.file, read)).unwrap_or_default()
}

/// The innermost line there that the user wrote, and not a header or runtime of the compiler's.
pub(super) fn resolve_outside_headers(code: &Code) -> Option<Source> {
    let is_users = |it: &Source| it.line != 0 && !is_system_header(&it.file);
    with_tables(&code.file, |tables| tables.lines(code.address).find(is_users))?
}

/// A static variable.
pub(super) struct Symbol {
    /// Where it lies in memory.
    pub(super) span: Span,
    pub(super) name: &'static str,
    /// The file gives it no value.
    pub(super) starts_as_zeros: bool,
}

/// The variables of a loaded file of the program's that have a symbol with a size.
pub(super) fn variables(file: &files::File) -> Vec<Symbol> {
    let read = |Tables { elf, .. }: &Tables| {
        let data = elf.symbols().chain(elf.dynamic_symbols());
        let data = data.filter(|it| it.kind() == SymbolKind::Data && it.is_definition());
        let symbols = data.filter(|it| it.size() != 0).filter_map(|symbol| {
            let span = Span::new(file.bias.wrapping_add(symbol.address()), symbol.size())?;
            let section = elf.section_by_index(symbol.section_index()?).ok()?;
            let starts_as_zeros = section.kind().is_bss();
            Some(Symbol { span, name: symbol.name().ok()?, starts_as_zeros })
        });
        symbols.collect()
    };
    let code = Code::in_file(file, file.addresses.start);
    code.and_then(|code| with_tables(&code.file, read)).unwrap_or_default()
}
