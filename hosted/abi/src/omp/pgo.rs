//! The counters of an image built for profile-guided optimisation. LLVM's profile runtime, which
//! is linked into the program, names and writes the file.

use super::library::Library;
use crate::boundary::{Failure, Result, address};
use core::ffi::{c_char, c_int, c_void};
use object::read::elf::ElfFile64;
use object::{LittleEndian, Object, ObjectSection, ObjectSymbol};
use outboard_core::driver::Global;
use outboard_engine::loader::Module;
use outboard_engine::{Image, say};
use parking_lot::Mutex;
use std::ffi::CString;

type Elf<'a> = ElfFile64<'a, LittleEndian>;

/// One function's description, in version 10 of the raw format.
type Record = [u64; 8];
const RAW_VERSION: u64 = 10;
/// Which word says where the function's counters are, measured from the record.
const COUNTERS: usize = 2;
/// The words that point to things which we do not carry over: bitmaps, code and value profiles.
const POINTERS: core::ops::Range<usize> = 3..6;

type Writer =
    unsafe extern "C" fn(*const c_char, u64, u64, u64, u64, u64, u64, *const u64) -> c_int;

/// Everything but the counts is copied at load, while the image is certain to be there.
pub(super) struct Profile {
    /// What the file's name starts with.
    label: CString,
    writer: Writer,
    version: u64,
    /// Here `COUNTERS` is an offset into all the counters together.
    records: Vec<Record>,
    names: Vec<u8>,
    counters: Vec<Global>,
}

/// A label, and the records and counts that were last written under it.
type Total = (CString, Vec<Record>, Vec<u64>);

/// The counts so far, by label: each device that had the image adds to the one file.
static TOTALS: Mutex<Vec<Total>> = Mutex::new(Vec::new());

fn records(bytes: &[u8]) -> impl Iterator<Item = Record> {
    bytes
        .as_chunks::<64>()
        .0
        .iter()
        .map(|record| core::array::from_fn(|at| u64::from_le_bytes(record.as_chunks().0[at])))
}

fn initial_bytes<'a>(file: &Elf<'a>, name: &str) -> Option<&'a [u8]> {
    let symbol = file.symbol_by_name(name)?;
    file.section_by_index(symbol.section_index()?)
        .ok()?
        .data_range(symbol.address(), symbol.size())
        .ok()?
}

type Parts = (Vec<Record>, Vec<u8>, Vec<Global>);

/// A shared object keeps each part in a section, and exports none of them.
fn from_sections(module: Module, file: &Elf<'_>) -> Option<Parts> {
    let section = |name| file.section_by_name(name);
    let (data, counters) = (section("__llvm_prf_data")?, section("__llvm_prf_cnts")?);
    // The CPU driver's handle for a kernel is its address, which tells where the image lies.
    let base = file.dynamic_symbols().filter(ObjectSymbol::is_definition).find_map(|symbol| {
        let kernel =
            module.device.executor().kernel(module.id, &CString::new(symbol.name().ok()?).ok()?);
        Some(kernel.ok()??.handle.wrapping_sub(symbol.address()))
    })?;
    let places = (data.address()..).step_by(size_of::<Record>());
    let records = records(data.data().ok()?).zip(places).map(|(mut record, place)| {
        record[COUNTERS] = record[COUNTERS].wrapping_add(place).wrapping_sub(counters.address());
        record
    });
    let names = section("__llvm_prf_names")?.data().ok()?.to_vec();
    Some((
        records.collect(),
        names,
        vec![Global { address: base + counters.address(), len: counters.size() }],
    ))
}

/// A GPU image has a pair of variables for each function.
fn from_variables(module: Module, file: &Elf<'_>) -> Result<Option<Parts>> {
    let Some(names) = initial_bytes(file, "__llvm_prf_nm") else { return Ok(None) };
    let (mut all, mut counters, mut offset) = (Vec::new(), Vec::new(), 0);
    for function in file.symbols().filter_map(|symbol| symbol.name().ok()?.strip_prefix("__profd_"))
    {
        let variable = |prefix| {
            module.global(&CString::new(format!("{prefix}{function}")).map_err(Failure::new)?)
        };
        let mut bytes = [0; size_of::<Record>()];
        module.read(variable("__profd_")?, &mut bytes)?;
        all.extend(records(&bytes).map(|mut record| {
            record[COUNTERS] = offset;
            record
        }));
        let counts = variable("__profc_")?;
        offset += counts.len;
        counters.push(counts);
    }
    Ok(Some((all, names.to_vec(), counters)))
}

fn find_writer(library: &Library) -> Option<Writer> {
    let (name, path) = (c"__llvm_write_custom_profile", CString::new(&*library.path).ok()?);
    // SAFETY: plain look-ups in what is loaded; the function has this signature.
    unsafe {
        let mut found = libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr());
        if found.is_null()
            && let Some(own) =
                libc::dlopen(path.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD).as_mut()
        {
            found = libc::dlsym(own, name.as_ptr());
            libc::dlclose(own);
        }
        core::mem::transmute::<*mut c_void, Option<Writer>>(found)
    }
}

impl Profile {
    /// `None` if the image has no counters, or they cannot be written.
    pub(super) fn find(
        module: Module,
        library: &Library,
        image: &Image<'_>,
    ) -> Result<Option<Self>> {
        let Ok(file) = Elf::parse(image.bytes) else { return Ok(None) };
        let on_host = image.is_for_host();
        let parts = match on_host.then(|| from_sections(module, &file)).flatten() {
            None => from_variables(module, &file)?,
            found => found,
        };
        let Some((mut records, names, counters)) = parts else { return Ok(None) };
        records.iter_mut().for_each(|record| record[POINTERS].fill(0));
        let version =
            initial_bytes(&file, "__llvm_profile_raw_version").and_then(<[u8]>::first_chunk);
        let version = version.map_or(RAW_VERSION, |&bytes| u64::from_le_bytes(bytes));
        let Some(writer) = find_writer(library).filter(|_| version as u32 == RAW_VERSION as u32)
        else {
            say(format_args!(
                "warning: the device profile of {} will not be written: that needs version {RAW_VERSION} of the raw format, \
                 and the profile runtime of LLVM 21 or later in the program (link with -fprofile-generate)",
                library.path
            ));
            return Ok(None);
        };
        let mut label = if on_host {
            format!("{}-pc-linux-gnu", image.architecture)
        } else {
            "nvptx64-nvidia-cuda".to_owned()
        };
        // The writer replaces its file, so each shared library needs a name of its own.
        if !library.is_main {
            label = format!("{label}.{}", library.path.rsplit('/').next().unwrap_or_default());
        }
        Ok(Some(Self {
            label: CString::new(label).map_err(Failure::new)?,
            writer,
            version,
            records,
            names,
            counters,
        }))
    }

    /// Adds this device's counts to the file.
    pub(super) fn write(&self, module: Module) -> Result<()> {
        let mut counts = Vec::new();
        for &counters in &self.counters {
            let mut bytes = vec![0; counters.len as usize];
            module.read(counters, &mut bytes)?;
            counts.extend(bytes.as_chunks().0.iter().map(|&count| u64::from_le_bytes(count)));
        }
        let mut totals = TOTALS.lock();
        for (.., earlier) in totals.extract_if(.., |(label, records, _)| {
            (&*label, &*records) == (&self.label, &self.records)
        }) {
            counts
                .iter_mut()
                .zip(earlier)
                .for_each(|(count, earlier)| *count = count.saturating_add(earlier));
        }
        let span = |words: &[u64]| [address(words.as_ptr()), address(words.as_ptr_range().end)];
        let mut records = self.records.clone();
        let ([first_count, counts_end], first_record) = (span(&counts), address(records.as_ptr()));
        for (record, place) in records.iter_mut().zip((first_record..).step_by(size_of::<Record>()))
        {
            record[COUNTERS] = (first_count + record[COUNTERS]).wrapping_sub(place);
        }
        let ([first_record, records_end], names) =
            (span(records.as_flattened()), self.names.as_ptr_range());
        // SAFETY: each pair bounds a live array, and the writer's library is loaded while ours is.
        let status = unsafe {
            (self.writer)(
                self.label.as_ptr(),
                first_record,
                records_end,
                first_count,
                counts_end,
                address(names.start),
                address(names.end),
                &self.version,
            )
        };
        totals.push((self.label.clone(), self.records.clone(), counts));
        if status != 0 {
            fail!("its profile could not be written");
        }
        Ok(())
    }
}
