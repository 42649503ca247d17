//! The executables and shared libraries that have registered images. Registering calls no driver.

use super::ffi::{self, Descriptor, DeviceImage, LongEntry, ShortEntry, entry};
use crate::boundary::{address, array};
use crate::unserved;
use core::ffi::CStr;
use core::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use outboard_engine::llvm_releases::LlvmRelease;
use outboard_engine::lock::{self, Mutex};
use outboard_engine::report::printable;
use outboard_engine::{Device, Image, ImageError};
use outboard_process::files;
use std::ffi::CString;
use std::sync::Arc;

/// A kernel if its size is 0, else a variable.
pub(super) struct Entry {
    pub(super) host: u64,
    pub(super) name: CString,
    pub(super) size: u64,
    pub(super) flags: u32,
}

pub(super) struct Library {
    descriptor: usize,
    /// Rises with each registration, from 1.
    pub(super) serial: u64,
    /// The file that it was loaded from.
    pub(super) path: String,
    pub(super) is_main: bool,
    /// What built it, as far as that shows.
    pub(super) release: Option<&'static LlvmRelease>,
    /// They lie in the library's own memory: read them only while it is registered.
    pub(super) images: Vec<Result<Image<'static>, ImageError>>,
    pub(super) entries: Vec<Entry>,
}

static LIBRARIES: Mutex<{ lock::LIBRARIES }, Vec<Arc<Library>>> = Mutex::new(Vec::new());
static REGISTERED: AtomicU64 = AtomicU64::new(0);
static REQUIREMENTS: AtomicU64 = AtomicU64::new(0);
/// Up to clang 18, each file calls `__tgt_register_requires` and then registers.
static REQUIREMENTS_CAME_FIRST: AtomicBool = AtomicBool::new(false);

/// The registered libraries, oldest first.
pub(super) fn all() -> Vec<Arc<Library>> {
    LIBRARIES.lock().clone()
}

/// Those that registered after the one with this serial.
pub(super) fn after(serial: u64) -> impl Iterator<Item = Arc<Library>> {
    let next = |serial: u64| {
        let libraries = LIBRARIES.lock();
        libraries.get(libraries.partition_point(|library| library.serial <= serial)).cloned()
    };
    core::iter::successors(next(serial), move |library| next(library.serial))
}

/// The release that built the code whose constants lie at `address`. A file that was linked with
/// Outboard itself may not show it, and is then taken to be like the others, if they agree on `fact`.
#[cold]
pub(super) fn fact_at(address: u64, fact: impl Fn(&LlvmRelease) -> bool) -> Option<bool> {
    let (file, libraries) = (files::at(address), all());
    let is_own = |it: &&Arc<Library>| {
        file.as_ref().is_some_and(|file| file.addresses.contains(&(it.descriptor as u64)))
    };
    let own = libraries.iter().find(is_own).and_then(|it| it.release);
    if let Some(release) = own.or_else(|| unserved::check_libomptarget(address)) {
        return Some(fact(release));
    }
    let mut facts = libraries.iter().filter_map(|it| it.release.map(&fact));
    facts.next().filter(|&first| facts.all(|other| other == first))
}

/// Whether any library has this `requires` clause.
pub(super) fn requires(clause: u64) -> bool {
    REQUIREMENTS.load(Relaxed) & clause != 0
}

impl Library {
    /// # Safety
    ///
    /// The descriptor is as clang lays it out, and its library stays loaded while it is registered.
    pub(super) unsafe fn read(descriptor: &Descriptor) -> Self {
        // Before any more of it is read, since a later release may lay it out differently.
        let linked = unserved::check_libomptarget(address(descriptor));
        // SAFETY: the caller's promise.
        unsafe {
            let own = files::at(address(descriptor));
            let read_image = |image: &DeviceImage| {
                Image::read(array(image.start, image.end.addr().saturating_sub(image.start.addr())))
            };
            let images = array(descriptor.images, descriptor.image_count.max(0) as usize);
            let mut library = Self {
                descriptor: core::ptr::from_ref(descriptor).addr(),
                serial: 0,
                release: linked,
                is_main: own.as_ref().is_some_and(files::File::is_executable),
                path: own.map_or("the program".into(), |file| {
                    printable(&file.path().to_string_lossy()).into()
                }),
                images: images.iter().map(read_image).collect(),
                entries: read_entries(descriptor.entries),
            };
            let is_long = has_long_entries(descriptor.entries);
            let is_short = !library.entries.is_empty() && !is_long;
            if REQUIREMENTS_CAME_FIRST.swap(false, Relaxed) && !is_long {
                // What is loaded starts further on only if there is a container around it.
                let mut read = images.iter().zip(&library.images);
                let has_containers = read.any(|(given, image)| {
                    image.as_ref().is_ok_and(|it| it.bytes.as_ptr() != given.start)
                });
                let old = unserved::check_old_registration(
                    &library.path,
                    address(descriptor),
                    has_containers,
                );
                library.release = linked.or(old);
            } else if linked.is_none() {
                // It was linked with Outboard itself.
                library.release = match is_short {
                    true => LlvmRelease::find(|it| it.has_short_entries),
                    false => library.images.iter().flatten().find_map(Image::built_by),
                };
            }
            library.images.iter_mut().flatten().for_each(|image| image.release = library.release);
            library
        }
    }

    /// The image that suits the device best.
    pub(super) fn image_for(&self, device: &Device) -> Option<&Image<'static>> {
        let fitting =
            self.images.iter().flatten().filter_map(|image| Some((image.fit(device)?, image)));
        fitting.max_by_key(|(fit, _)| *fit).map(|(_, image)| image)
    }

    /// What its images are, for a message on why none will do.
    pub(super) fn describe_images(&self) -> String {
        let describe = |image: &Result<Image<'_>, ImageError>| match image {
            Ok(image) => format!("an image for {}", image.architecture),
            Err(error) => format!("a bad image ({error})"),
        };
        match self.images.iter().map(describe).collect::<Vec<_>>().join(" and ") {
            none if none.is_empty() => format!("{} has no image", self.path),
            images => format!("{} has {images}", self.path),
        }
    }
}

/// # Safety
///
/// The pair bounds a table of one of the two forms.
unsafe fn has_long_entries([start, end]: [*const u8; 2]) -> bool {
    let bytes = end.addr().saturating_sub(start.addr());
    // SAFETY: the caller's promise.
    let head = unsafe { array(start.cast::<u64>(), (bytes / 8).min(2)) };
    // A long entry starts with a zero. So does a short one for a requirement, but its name follows.
    matches!(head, &[0, second] if second as u16 == 1 && (second >> 16) as u16 <= 16 && second >> 32 <= 0xff)
        && bytes % size_of::<LongEntry>() == 0
}

/// The kernels and variables of a table, whose requirements are noted on the way.
///
/// # Safety
///
/// The pair bounds a table of one of the two forms, whose names are C strings.
unsafe fn read_entries([start, end]: [*const u8; 2]) -> Vec<Entry> {
    let bytes = end.addr().saturating_sub(start.addr());
    // SAFETY: the caller's promise.
    unsafe {
        let decode = |host, name: *const core::ffi::c_char, size, flags, data| {
            if flags == entry::REQUIRES {
                REQUIREMENTS.fetch_or(data, Relaxed);
            }
            (flags != entry::REQUIRES && host != 0 && !name.is_null()).then(|| Entry {
                host,
                name: CStr::from_ptr(name).to_owned(),
                size,
                flags,
            })
        };
        if has_long_entries([start, end]) {
            let entries = array(start.cast::<LongEntry>(), bytes / size_of::<LongEntry>()).iter();
            let ours = entries.filter(|entry| entry.language == ffi::LANGUAGE_OPENMP);
            return ours
                .filter_map(|e| decode(e.address, e.name, e.size, e.flags, e.data))
                .collect();
        }
        // `llvm-omp-kernel-replay` registers one long entry, with neither version nor language.
        let head = array(start.cast::<u64>(), (bytes / 8).min(2));
        if head == [u32::MAX.into(), 0] && bytes == size_of::<LongEntry>() {
            let e = &*start.cast::<LongEntry>();
            return Vec::from_iter(decode(e.address, e.name, e.size, e.flags, e.data));
        }
        let entries = array(start.cast::<ShortEntry>(), bytes / size_of::<ShortEntry>()).iter();
        entries.filter_map(|e| decode(e.address, e.name, e.size, e.flags, e.data.into())).collect()
    }
}

pub(super) fn add(library: Library) {
    let mut libraries = LIBRARIES.lock();
    libraries.push(Arc::new(Library { serial: REGISTERED.fetch_add(1, Relaxed) + 1, ..library }));
}

/// Takes the library with this descriptor off the list, if it `may_go`.
pub(super) fn remove(descriptor: usize, may_go: impl Fn(&Library) -> bool) -> Option<Arc<Library>> {
    let goes = |library: &mut Arc<Library>| library.descriptor == descriptor && may_go(library);
    LIBRARIES.lock().extract_if(.., goes).next()
}

/// Notes `requires` clauses that come apart from any library's table.
pub(super) fn add_requirements(clauses: u64) {
    REQUIREMENTS.fetch_or(clauses, Relaxed);
    REQUIREMENTS_CAME_FIRST.store(true, Relaxed);
}
