//! Tells what a device image is and which devices can run it, and reads its symbols.

mod bitcode;

use crate::device::Device;
use crate::llvm_releases::{KERNEL_ENVIRONMENT, LlvmRelease, major_of};
use core::fmt;
use object::read::elf::{ElfFile64, FileHeader, ProgramHeader, SectionHeader};
use object::{LittleEndian, Object, ObjectSection, ObjectSymbol, elf};
use outboard_backend::{Backend, Format, machine};

type Elf<'a> = ElfFile64<'a, LittleEndian>;

const CONTAINER_MAGIC: &[u8] = b"\x10\xff\x10\xad";
const BITCODE_MAGIC: &[u8] = b"BC\xc0\xde";
const SPIRV_MAGIC: &[u8] = b"\x03\x02\x23\x07";

/// Why bytes are not an image.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ImageError {
    /// There are none.
    Empty,
    /// They end before a part that their headers promise, or those headers are damaged.
    Truncated {
        /// How many there are.
        len: usize,
    },
    /// There are more than [`Image::LARGEST`].
    TooLarge {
        /// How many there are.
        len: usize,
    },
    /// They are in no format that we know.
    Unknown,
}

impl fmt::Display for ImageError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Empty => f.write_str("the image is empty"),
            Self::Truncated { len } => write!(
                f,
                "the image is truncated or damaged: its headers describe more than its {len} bytes"
            ),
            Self::TooLarge { len } => {
                write!(f, "the image has {len} bytes, and the limit is {}", Image::LARGEST)
            }
            Self::Unknown => f.write_str("the image is in an unknown format"),
        }
    }
}

impl core::error::Error for ImageError {}

/// An image whose headers have been checked.
#[derive(Clone, Debug)]
pub struct Image<'a> {
    /// What to load, without any container around it.
    pub bytes: &'a [u8],
    /// How it is encoded.
    pub format: Format,
    /// The number that ELF files have for the processor that it is for, if that is known.
    pub machine: Option<u16>,
    /// What it was built for, such as `sm_90` or `x86_64`.
    pub architecture: String,
    /// The release of LLVM that built it, if the front end knows.
    pub release: Option<&'static LlvmRelease>,
}

impl<'a> Image<'a> {
    /// The most bytes in an image or its container.
    pub const LARGEST: usize = u32::MAX as usize;

    /// Reads the headers of an image, bare or in LLVM's offload container.
    pub fn read(bytes: &'a [u8]) -> Result<Self, ImageError> {
        if bytes.len() > Self::LARGEST {
            return Err(ImageError::TooLarge { len: bytes.len() });
        }
        let truncated = ImageError::Truncated { len: bytes.len() };
        let bytes = if bytes.starts_with(CONTAINER_MAGIC) {
            contents(bytes).ok_or(truncated.clone())?
        } else {
            bytes
        };
        let (format, (machine, architecture)) = match bytes {
            [] => return Err(ImageError::Empty),
            _ if elf::ELFMAG.starts_with(&bytes[..bytes.len().min(4)]) => {
                (Format::Elf, elf_target(bytes).ok_or(truncated)?)
            }
            _ if bytes.starts_with(BITCODE_MAGIC) => {
                (Format::Bitcode, bitcode_target(bytes).ok_or(truncated)?)
            }
            _ if bytes.starts_with(SPIRV_MAGIC) => (Format::Spirv, intel_target()),
            _ => (
                Format::Ptx,
                (Some(machine::NVIDIA), ptx_target(bytes).ok_or(ImageError::Unknown)?),
            ),
        };
        Ok(Self { bytes, format, machine, architecture, release: None })
    }

    /// The images in a program's `.llvm.offloading` section, where containers follow each other.
    pub fn all_in(mut section: &'a [u8]) -> Vec<Result<Self, ImageError>> {
        let mut images = Vec::new();
        while let Some(start) = memchr::memmem::find(section, CONTAINER_MAGIC) {
            section = &section[start..];
            images.push(Self::read(section));
            let len = word(section, 8).unwrap_or(usize::MAX).max(CONTAINER_MAGIC.len());
            section = section.get(len..).unwrap_or_default();
        }
        images
    }

    /// The release that built it, by its own bytes. A cubin does not name its compiler, so for
    /// one this is the newest release that has kernel environments of its size.
    pub fn built_by(&self) -> Option<&'static LlvmRelease> {
        const NOTE: &[u8] = b"clang version ";
        let noted = memchr::memmem::find_iter(self.bytes, NOTE).filter_map(|at| {
            major_of(self.bytes[at + NOTE.len()..].get(..3)?.utf8_chunks().next()?.valid())
        });
        match (noted.max(), self.variables(KERNEL_ENVIRONMENT).first()) {
            (Some(major), _) => LlvmRelease::find(|it| it.major == major),
            (None, found) => LlvmRelease::find(|it| {
                Some(it.kernel_environment_bytes) == found.map(|it| it.1.len())
            }),
        }
    }

    /// How well it suits the device, higher being better, or `None` if it cannot run there.
    pub fn fit(&self, device: &Device) -> Option<u32> {
        match self.format {
            _ if self.machine.is_none() || self.machine != device.facts().machine => None,
            // Bitcode is compiled for whichever device there is, and is the last choice.
            Format::Bitcode => Some(0),
            format => device.backend().fit(format, &self.architecture, device.architecture()),
        }
    }

    /// The back end whose devices it is for, if we have one.
    pub fn backend(&self) -> Option<&'static dyn Backend> {
        crate::backends::for_machine(self.machine?)
    }

    /// Whether it is for the host's own processor.
    pub fn is_for_host(&self) -> bool {
        self.machine == Some(machine::HOST)
    }

    /// Bytes of which nothing is known but that the driver reads them.
    pub(crate) fn opaque(bytes: &'a [u8]) -> Self {
        Self {
            bytes,
            format: Format::Opaque,
            machine: None,
            architecture: String::new(),
            release: None,
        }
    }

    /// The names of the symbols that an ELF image defines, or of the variables in PTX.
    pub fn symbols(&self) -> Vec<&'a str> {
        if self.format == Format::Ptx {
            return ptx_lines(self.bytes).filter_map(ptx_variable).collect();
        }
        let Ok(file) = Elf::parse(self.bytes) else { return Vec::new() };
        file.symbols()
            .filter(|symbol| !symbol.is_undefined())
            .filter_map(|symbol| symbol.name().ok())
            .collect()
    }

    /// Whether the image may use a variable of its own, and not merely define it.
    pub fn uses(&self, name: &str) -> bool {
        if self.format == Format::Ptx {
            return ptx_lines(self.bytes)
                .any(|line| line.contains(name) && ptx_variable(line) != Some(name));
        }
        let Ok(file) = Elf::parse(self.bytes) else { return false };
        if self.machine != Some(machine::NVIDIA) {
            return file.dynamic_symbols().any(|symbol| symbol.name() == Ok(name));
        }
        // The driver places a cubin's variables, so each use of one has a relocation.
        let Some(symbol) = file.symbol_by_name(name) else { return false };
        file.elf_section_table().iter().any(|section| {
            let size = match section.sh_type(LittleEndian) {
                elf::SHT_REL => 16,
                elf::SHT_RELA => 24,
                _ => return false,
            };
            let relocations = section.data(LittleEndian, self.bytes).unwrap_or_default();
            relocations
                .chunks_exact(size)
                .any(|relocation| relocation[12..16] == (symbol.index().0 as u32).to_le_bytes())
        })
    }

    /// The variables of an ELF image whose names end in `suffix`: the rest of each name, and the
    /// initial bytes.
    pub fn variables(&self, suffix: &str) -> Vec<(&'a str, &'a [u8])> {
        let Ok(file) = Elf::parse(self.bytes) else { return Vec::new() };
        let variables = file.symbols().filter_map(|symbol| {
            let stem = symbol.name().ok()?.strip_suffix(suffix)?;
            let section = file.section_by_index(symbol.section_index()?).ok()?;
            Some((stem, section.data_range(symbol.address(), symbol.size()).ok()??))
        });
        variables.collect()
    }
}

fn word(bytes: &[u8], at: usize) -> Option<usize> {
    usize::try_from(u64::from_le_bytes(*bytes.get(at..)?.first_chunk()?)).ok()
}

/// The image in a container: its header gives the place of an entry, which gives that of the image.
fn contents(container: &[u8]) -> Option<&[u8]> {
    let word = |at| word(container, at);
    let entry = word(16)?;
    container.get(word(entry.checked_add(24)?)?..)?.get(..word(entry.checked_add(32)?)?)
}

fn elf_target(bytes: &[u8]) -> Option<(Option<u16>, String)> {
    let file = Elf::parse(bytes).ok()?;
    // Loaders trust these ranges, and crash if they are not there.
    for segment in file.elf_program_headers() {
        segment.data(LittleEndian, bytes).ok()?;
    }
    for section in file.elf_section_table().iter() {
        section.data(LittleEndian, bytes).ok()?;
    }
    let header = file.elf_header();
    let machine = header.e_machine(LittleEndian);
    let architecture = match machine {
        elf::EM_CUDA => {
            // The number moved up a byte in version 8 of NVIDIA's ELF.
            let flags = header.e_flags(LittleEndian).0
                >> if header.e_ident().abi_version >= 8 { 8 } else { 0 };
            format!("sm_{}", flags & 0xff)
        }
        // Both Intel's native binaries and clang's wrapping of SPIR-V are for this machine.
        elf::Machine(machine::INTEL_GPU) => return Some(intel_target()),
        elf::EM_X86_64 => "x86_64".to_owned(),
        elf::EM_AARCH64 => "aarch64".to_owned(),
        elf::EM_PPC64 => "powerpc64".to_owned(),
        elf::EM_AMDGPU => "amdgcn".to_owned(),
        other => format!("ELF machine {}", other.0),
    };
    Some((Some(machine.0), architecture))
}

fn intel_target() -> (Option<u16>, String) {
    (Some(machine::INTEL_GPU), "spirv64-intel".to_owned())
}

fn bitcode_target(bytes: &[u8]) -> Option<(Option<u16>, String)> {
    let triple = bitcode::triple(bytes)?;
    let name = triple.split('-').next().filter(|name| !name.is_empty()).unwrap_or("unknown");
    let machine = match name {
        "nvptx64" => Some(machine::NVIDIA),
        _ => (name.trim_end_matches("le") == std::env::consts::ARCH).then_some(machine::HOST),
    };
    Some((machine, format!("{name} (as LLVM bitcode)")))
}

/// The lines of PTX, without their comments.
fn ptx_lines(bytes: &[u8]) -> impl Iterator<Item = &str> {
    bytes
        .split(|&byte| byte == b'\n')
        .filter_map(|line| str::from_utf8(line).ok()?.split("//").next())
}

/// The name in a line such as `.visible .global .align 8 .b8 name[16] = {...};`.
fn ptx_variable(line: &str) -> Option<&str> {
    let words = line.split(['[', '=', ';']).next()?.split_whitespace();
    let declares = line.trim_start().starts_with('.')
        && words.clone().any(|word| matches!(word, ".global" | ".const"));
    words.last().filter(|_| declares)
}

fn ptx_target(bytes: &[u8]) -> Option<String> {
    let mut lines = bytes.split(|&byte| byte == b'\n');
    let target =
        lines.find_map(|line| str::from_utf8(line).ok()?.trim().strip_prefix(".target"))?;
    Some(target.split([',', '/']).next()?.trim().to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_beginning_of_an_elf_image_is_taken_for_the_whole() {
        let whole = std::fs::read("/proc/self/exe").unwrap();
        assert_eq!(Image::read(&whole).unwrap().machine, Some(machine::HOST));
        for len in [1, 4, 63, 64, 5000, whole.len() / 2, whole.len() - 1] {
            assert_eq!(Image::read(&whole[..len]).unwrap_err(), ImageError::Truncated { len });
        }
        // Never touched, so it takes no memory.
        let len = Image::LARGEST + 1;
        assert_eq!(Image::read(&vec![0; len]).unwrap_err(), ImageError::TooLarge { len });
        assert_eq!(Image::read(b"").unwrap_err(), ImageError::Empty);
        assert_eq!(Image::read(b"hello").unwrap_err(), ImageError::Unknown);
    }

    #[test]
    fn a_container_is_opened_and_a_short_one_refused() {
        let ptx = b"// made by hand\n.version 7.0\n.target sm_80, debug\n";
        let words = [0x1_ad10_ff10, 0, 32, 40, 0, 0, 0, 72, ptx.len() as u64];
        let container = [words.map(u64::to_le_bytes).as_flattened(), ptx].concat();
        let image = Image::read(&container).unwrap();
        assert_eq!(
            (image.bytes, image.format, &*image.architecture),
            (&ptx[..], Format::Ptx, "sm_80")
        );
        for len in 4..container.len() {
            assert_eq!(Image::read(&container[..len]).unwrap_err(), ImageError::Truncated { len });
        }
    }

    #[test]
    fn spirv_goes_to_level_zero_bare_or_wrapped() {
        let mut wrapped = std::fs::read("/proc/self/exe").unwrap();
        wrapped[18..20].copy_from_slice(&205u16.to_le_bytes());
        let bare = 0x0723_0203u32.to_le_bytes();
        for (bytes, format) in [(&bare[..], Format::Spirv), (&wrapped, Format::Elf)] {
            let image = Image::read(bytes).unwrap();
            assert_eq!((image.format, image.machine), (format, Some(machine::INTEL_GPU)));
        }
    }

    #[test]
    fn a_ptx_variable_is_used_only_if_something_else_names_it() {
        let ptx = b".target sm_80\n.weak .global .align 8 .b8 idle[552]; // idle\n\
            .visible .const .u64 busy = 7;\n\tld.const.u64 %rd1, [busy];\n";
        let image = Image::read(ptx).unwrap();
        assert_eq!(image.symbols(), ["idle", "busy"]);
        assert!(image.uses("busy") && !image.uses("idle"));
    }
}
