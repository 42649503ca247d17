//! Where a loaded image's variables are, and which of their words may be addresses that the loader
//! filled in.

use super::format::{Link, Region, Sort};
use super::memory::{Peephole, words};
use object::read::elf::{ElfFile64, ProgramHeader, SectionHeader};
use object::{LittleEndian, Object, ObjectSection, ObjectSymbol, SymbolKind, elf};
use outboard_backend::Format;
use outboard_core::lifecycle::ProgramId;
use outboard_core::{Result, Span};
use outboard_engine::{Device, Image};
use std::collections::BTreeSet;
use std::ffi::CString;

type Elf<'a> = ElfFile64<'a, LittleEndian>;

/// The addresses in the file of the segments of one type.
fn segments(file: &Elf<'_>, wanted: elf::ProgramType) -> Vec<Span> {
    let headers =
        file.elf_program_headers().iter().filter(|header| header.p_type(LittleEndian) == wanted);
    headers
        .filter_map(|header| Span::new(header.p_vaddr(LittleEndian), header.p_memsz(LittleEndian)))
        .collect()
}

/// Where a shared object lies on the CPU device. The images of other devices have no one place.
pub fn extent(device: &Device, program: ProgramId, image: &[u8]) -> Option<Span> {
    let file = Elf::parse(image).ok().filter(|_| device.facts().runs_on_host)?;
    let base = file.dynamic_symbols().filter(ObjectSymbol::is_definition).find_map(|symbol| {
        let kernel = device.executor().kernel(program, &CString::new(symbol.name().ok()?).ok()?);
        kernel.ok()??.handle.checked_sub(symbol.address())
    })?;
    Span::new(base, segments(&file, elf::PT_LOAD).iter().map(|span| span.end()).max()?)
}

/// An image as it was just after loading.
#[derive(Default)]
pub(super) struct Layout {
    pub(super) extent: Option<Span>,
    /// Disjoint, and in rising order.
    pub(super) variables: Vec<Region>,
    pub(super) links: Vec<Link>,
    pub(super) libraries: BTreeSet<CString>,
    pub(super) notes: Vec<String>,
}

impl Layout {
    pub(super) fn of(device: &Device, program: ProgramId, bytes: &[u8]) -> Result<Self> {
        let mut layout = Self { extent: extent(device, program, bytes), ..Self::default() };
        match (Image::read(bytes), Elf::parse(bytes), layout.extent) {
            (_, Ok(file), Some(extent)) => layout.list_shared_object(&file, extent.start()),
            (_, Ok(file), None) => layout.look_up(device, program, cubin_variables(&file))?,
            (Ok(image), ..) if image.format == Format::Ptx => {
                layout.look_up(device, program, image.symbols())?
            }
            _ => layout
                .notes
                .push("the variables of an image of this format are not recorded".into()),
        }
        if Image::read(bytes).is_ok_and(|image| image.uses("__llvm_rpc_client")) {
            layout.notes.push("the image can call the host, and a replay does not answer".into());
        }
        // Two names can stand for one variable.
        layout.variables.sort_by_key(|it| (it.span.start(), core::cmp::Reverse(it.span.len())));
        layout.variables.dedup_by(|next, kept| next.span.start() < kept.span.end());
        layout.find_links(device).map(|()| layout)
    }

    fn add(&mut self, name: &str, address: u64, len: u64) {
        let span = Span::new(address, len).filter(|span| !span.is_empty());
        self.variables.extend(span.map(|span| Region {
            span,
            sort: Sort::Variable,
            name: name.to_owned(),
        }));
    }

    fn look_up(&mut self, device: &Device, program: ProgramId, names: Vec<&str>) -> Result<()> {
        for name in names {
            let Ok(symbol) = CString::new(name) else { continue };
            if let Some(global) = device.executor().global(program, &symbol)? {
                self.add(name, global.address, global.len);
            }
        }
        Ok(())
    }

    /// By its symbol table, since the loader does not know the static ones.
    fn list_shared_object(&mut self, file: &Elf<'_>, base: u64) {
        if file.symbol_table().is_none() {
            self.notes
                .push("the image is stripped, so its static variables are not recorded".into());
        }
        // An image that was compiled from bitcode names no library, and counts on the program's.
        for symbol in
            file.dynamic_symbols().filter(|symbol| symbol.is_undefined() && !symbol.is_weak())
        {
            self.libraries.extend(symbol.name().ok().and_then(library_with));
        }
        let sealed = segments(file, elf::PT_GNU_RELRO);
        for symbol in file.symbols().chain(file.dynamic_symbols()) {
            let section =
                symbol.section_index().and_then(|index| file.section_by_index(index).ok());
            let writable = section.is_some_and(|section| {
                section.elf_section_header().sh_flags(LittleEndian).contains(elf::SHF_WRITE)
            }) && !sealed.iter().any(|span| span.holds(symbol.address()));
            // Those with a dot are the compiler's, such as locks that belong to this process's libomp.
            let name = symbol
                .name()
                .ok()
                .filter(|name| !name.starts_with('.') && !name.ends_with(".cache."));
            if let Some(name) = name.filter(|_| writable && symbol.kind() == SymbolKind::Data) {
                self.add(name, base + symbol.address(), symbol.size());
            }
        }
    }

    /// A replay compares these with its own, and so learns where functions and constants have gone.
    fn find_links(&mut self, device: &Device) -> Result<()> {
        // On the CPU device the constructors have run, and what they computed is data.
        let on_cpu = device.facts().runs_on_host;
        let may_be_link = |value| {
            (1..1 << 57).contains(&value)
                && (!on_cpu || value >= 1 << 40 && file_at(value).is_some())
        };
        let mut peephole = Peephole::new(device)?;
        for variable in &self.variables {
            let note = |offset, piece: &[u8]| -> Result<()> {
                let all = (variable.span.start() + offset..).step_by(8).zip(words(piece));
                let links = all.map(|(address, value)| Link { address, value });
                self.links.extend(links.filter(|link| may_be_link(link.value)));
                Ok(())
            };
            // SAFETY: the program has just been loaded, and nobody else knows of it yet.
            unsafe { peephole.read(variable, note) }?;
        }
        Ok(())
    }
}

/// The path of the loaded file that holds an address.
fn file_at(address: u64) -> Option<CString> {
    CString::new(outboard_process::files::at(address)?.path().as_os_str().as_encoded_bytes()).ok()
}

fn library_with(symbol: &str) -> Option<CString> {
    // SAFETY: a look-up by a C string.
    file_at(unsafe { libc::dlsym(libc::RTLD_DEFAULT, CString::new(symbol).ok()?.as_ptr()) }.addr()
        as u64)
}

/// Those in global and constant memory. Bank 0 holds each kernel's parameters.
fn cubin_variables<'a>(file: &Elf<'a>) -> Vec<&'a str> {
    let lasts = |section: &str| {
        section.starts_with(".nv.global")
            || section.starts_with(".nv.constant") && !section.starts_with(".nv.constant0")
    };
    let variables = file.symbols().filter(|symbol| symbol.size() != 0).filter_map(|symbol| {
        let section = file.section_by_index(symbol.section_index()?).ok()?;
        symbol.name().ok().filter(|_| section.name().is_ok_and(lasts))
    });
    variables.collect()
}
