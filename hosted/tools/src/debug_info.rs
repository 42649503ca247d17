//! From an address in the program's code to its function and line.

use crate::symbols::{Source, demangle, is_system_header};
use addr2line::gimli::{Dwarf, EndianSlice, LittleEndian};
use core::fmt;
use object::read::elf::ElfFile64;
use object::{Object, ObjectSection, ObjectSymbol};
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
        let found = files::at(address as u64).filter(|file| !file.is_ours())?;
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
        (!is_go_between).then(|| Self { file, address: address as u64 - found.bias })
    }
}

struct Tables {
    elf: ElfFile64<'static, object::LittleEndian>,
    lines: Option<addr2line::Context<EndianSlice<'static, LittleEndian>>>,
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

    /// The innermost of the functions that were inlined there, passing over those of the system's
    /// headers if there is another.
    fn line(&self, address: u64) -> Option<Source> {
        let mut frames = self.lines.as_ref()?.find_frames(address).skip_all_loads().ok()?;
        let mut frame = frames.next().ok()??;
        while frame.location.as_ref().and_then(|it| it.file).is_some_and(is_system_header)
            && let Ok(Some(caller)) = frames.next()
        {
            frame = caller;
        }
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

pub(super) fn resolve(code: &Code) -> Source {
    static FILES: Mutex<Vec<(PathBuf, Option<Tables>)>> = Mutex::new(Vec::new());
    let mut files = FILES.lock();
    let at = files.iter().position(|(path, _)| *path == code.file).unwrap_or_else(|| {
        files.push((code.file.clone(), Tables::read(&code.file)));
        files.len() - 1
    });
    let Some(tables) = &files[at].1 else { return Source::default() };
    tables.line(code.address).unwrap_or_else(|| Source {
        function: tables.symbol(code.address).unwrap_or_default(),
        ..Source::default()
    })
}
