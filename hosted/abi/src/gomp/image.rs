//! Linking and loading a program's PTX, and the tables that libgomp maps its symbols by.

use super::constructors::{CONSTRUCTORS, DESTRUCTORS};
use super::gpu::Gpu;
use super::kernel::Kernel;
use super::leaf_kernels::{self, Leaf};
use super::reverse::Mailbox;
use super::{indirect, libgomp, team_memory};
use crate::boundary::{Failure, Result, address, array};
use core::ffi::{CStr, c_char, c_int, c_uint};
use outboard_core::driver::Global;
use outboard_core::heap::Allocation;
use outboard_engine::loader::Program;
use std::sync::Arc;

/// The version of [`Contents`], in the low half of an image's version. libgomp's is in the high half.
const LAYOUT: c_uint = 1;
const FIRST_WITH_INDIRECT_CALLS: c_uint = 3;

/// What GCC's `mkoffload` puts in a program. The count of indirect functions is padding before
/// GCC 14.
#[repr(C)]
pub(super) struct Contents {
    objects: *const Object,
    object_count: c_uint,
    variables: *const *const c_char,
    variable_count: c_uint,
    kernels: *const KernelEntry,
    kernel_count: c_uint,
    indirect_count: core::mem::MaybeUninit<c_uint>,
}

#[repr(C)]
struct Object {
    ptx: *const u8,
    /// The length, including the final zero byte.
    len: usize,
}

#[repr(C)]
struct KernelEntry {
    name: *const c_char,
    dimensions: [u16; 3],
}

/// A loaded image.
pub(super) struct Image {
    /// The address of its [`Contents`], by which libgomp names it.
    key: u64,
    program: Program,
    /// libgomp has pointers to them, so the list never grows once it is made.
    kernels: Vec<Kernel>,
    tables: Vec<Allocation>,
    mailbox: Option<Arc<Mailbox>>,
}

/// Loads the linked image from the cache, or else links it and puts it there.
///
/// # Safety
///
/// The objects are trusted PTX that ends in a zero byte.
unsafe fn link_and_load(gpu: &Gpu, objects: &[&[u8]], leaves: &[Leaf<'_>]) -> Result<Program> {
    // The cache key includes the kernel module's release, because the CUDA version stays the same
    // across the driver's patch releases.
    let release = std::fs::read_to_string("/sys/module/nvidia/version").unwrap_or_default();
    let linker = format!("{} {release}", gpu.nameplate.driver_version);
    // Kernels are launched as their entries expect, so a cached image must have the same leaves.
    let names = leaves
        .iter()
        .fold(leaf_kernels::MOST_WORDS.to_string(), |all, leaf| all + " " + leaf.name)
        .into_bytes();
    let key = [
        &[linker.as_bytes(), team_memory::ALLOCATOR, leaf_kernels::ENTRY.as_bytes(), &names],
        objects,
    ]
    .concat();
    let with_entries = std::cell::OnceCell::new();
    let prepare = || {
        let objects = with_entries.get_or_init(|| leaf_kernels::replace_entries(objects, leaves));
        team_memory::link_in(&objects.iter().map(|object| &**object).collect::<Vec<_>>())
    };
    // SAFETY: the caller's promise.
    Ok(unsafe { Program::link(gpu.device, &key, prepare) }?)
}

/// Copies the items into memory from `malloc`, which libgomp frees.
fn malloc_copy<T: Copy>(items: &[T]) -> Result<*mut T> {
    // SAFETY: the memory is checked, is as large as the items, and is aligned for any of ours.
    unsafe {
        let copy = libc::malloc(size_of_val(items).max(1)).cast::<T>();
        if copy.is_null() {
            fail!("the host is out of memory");
        }
        copy.copy_from_nonoverlapping(items.as_ptr(), items.len());
        Ok(copy)
    }
}

impl Image {
    pub(super) fn is_from(&self, contents: *const Contents) -> bool {
        self.key == address(contents)
    }

    fn optional_global(&self, name: &CStr) -> Result<Option<Global>> {
        Ok(self.program.module.device.executor().global(self.program.module.id, name)?)
    }

    /// A table of `count` device addresses that `mkoffload` made.
    fn read_table(&self, name: &CStr, count: usize) -> Result<Vec<u64>> {
        let (table, mut bytes) = (self.program.module.global(name)?, vec![0; count * 8]);
        if table.len != bytes.len() as u64 {
            fail!("its table {name:?} has {} bytes for {count} functions", table.len);
        }
        self.program.module.read(table, &mut bytes)?;
        Ok(bytes.as_chunks().0.iter().copied().map(u64::from_ne_bytes).collect())
    }

    /// Tells the image the device address of each host function that kernels may call by pointer.
    fn map_indirect_functions(&mut self, on_host: &[u64]) -> Result<()> {
        let on_device = self.read_table(c"$offload_ind_func_table", on_host.len())?;
        let entries: Vec<_> =
            on_host.iter().copied().zip(on_device).map(<[u64; 2]>::from).collect();
        // The variables are linked in only if device code makes an indirect call.
        let (variable, table) = match self.optional_global(c"__gomp_indirect_addr_hmap")? {
            Some(variable) => (variable, indirect::hash_table(&entries)),
            None => match self.optional_global(c"__gomp_indirect_addr_map")? {
                Some(variable) => (variable, indirect::list(&entries)),
                None => return Ok(()),
            },
        };
        let table = self.program.module.upload(&table, &mut self.tables)?;
        self.program.module.write(variable, &table)
    }

    /// If the image uses reverse offload, gives it a mailbox. Returns, for each kernel, the device
    /// address by which requests name it, or 0 if none does.
    fn connect_reverse_offload(
        &mut self,
        gpu: &'static Gpu,
        kernels: usize,
    ) -> Result<Option<Vec<u64>>> {
        const TABLE: &CStr = c"$offload_func_table";
        let Some((variable, _)) =
            self.optional_global(c"__gomp_rev_offload_var")?.zip(self.optional_global(TABLE)?)
        else {
            return Ok(None);
        };
        let functions = self.read_table(TABLE, kernels)?;
        if functions.iter().all(|&function| function == 0) {
            return Ok(None);
        }
        let mailbox = self.mailbox.insert(Arc::new(Mailbox::new(gpu)?));
        self.program.module.write(variable, &mailbox.address())?;
        Ok(Some(functions))
    }

    /// Builds libgomp's symbol table: the start and end address of each kernel, then of each
    /// variable, and last of the variable that libgomp itself sets.
    ///
    /// # Safety
    ///
    /// These are the image's contents.
    unsafe fn find_symbols(
        &mut self,
        gpu: &'static Gpu,
        contents: &Contents,
        leaves: &[Leaf<'_>],
    ) -> Result<Vec<[u64; 2]>> {
        // SAFETY: the lists have the lengths given, and names end in a zero byte.
        let (kernels, variables) = unsafe {
            let name = |&name: &*const c_char| CStr::from_ptr(name);
            let kernels = array(contents.kernels, contents.kernel_count as usize).iter();
            let variables = array(contents.variables, contents.variable_count as usize).iter();
            (kernels.map(move |entry| (name(&entry.name), entry.dimensions)), variables.map(name))
        };
        for (name, dimensions) in kernels {
            let Some(found) = gpu.executor().kernel(self.program.module.id, name)? else {
                fail!("the image has no kernel {name:?}");
            };
            let mut kernel =
                Kernel::new(gpu, name, found, dimensions.map(u32::from), self.mailbox.clone());
            kernel.is_leaf = leaves.iter().any(|leaf| leaf.name.as_bytes() == name.to_bytes());
            self.kernels.push(kernel);
        }
        let span = |Global { address, len }| [address, address + len];
        let mut table: Vec<_> = self
            .kernels
            .iter()
            .map(|kernel| span(Global { address: address(kernel), len: 1 }))
            .collect();
        for name in variables {
            table.push(span(self.program.module.global(name)?));
        }
        let libgomps = libgomp::get().release.settings_variable;
        table.push(self.optional_global(libgomps)?.map_or([0; 2], span));
        Ok(table)
    }

    /// Sets the length of a clock tick, by which `omp_get_wtime` multiplies the device's clock.
    fn set_clock_tick(&self, megahertz: u32) -> Result<()> {
        let tick = self.optional_global(c"__nvptx_clocktick")?.filter(|_| megahertz != 0);
        tick.map_or(Ok(()), |tick| {
            self.program.module.write(tick, &(1e-3 / (f64::from(megahertz) * 1e3)))
        })
    }

    /// Runs its destructors on the device, and waits.
    pub(super) fn run_destructors(&self, gpu: &'static Gpu) -> Result<()> {
        DESTRUCTORS.run(gpu, &self.program)
    }

    /// Releases all that it can, and then reports the first failure. None of the image's kernels
    /// may be running or queued.
    pub(super) fn unload(self) -> Result<()> {
        let Self { program, kernels, tables, mailbox, .. } = self;
        drop(kernels);
        // SAFETY: no kernel of the image is running or queued, and libgomp has forgotten its
        // symbols.
        unsafe {
            let closed =
                mailbox.and_then(Arc::into_inner).map_or(Ok(()), |mailbox| mailbox.close());
            let unloaded = program.unload().map_err(Failure::from);
            closed.and(program.module.free(&tables)).and(unloaded)
        }
    }
}

/// The arguments that later releases add to `load_image`. Each is null if libgomp or the program has
/// no use for it.
pub(super) struct Extras {
    pub(super) reverse_table: *mut *mut u64,
    pub(super) indirect_functions: *const u64,
}

/// Loads an image and sets `table` to its symbols. Returns the image and the number of symbols.
///
/// # Safety
///
/// The arguments are those of libgomp's call.
pub(super) unsafe fn load(
    gpu: &'static Gpu,
    version: c_uint,
    contents: &Contents,
    table: &mut *mut [u64; 2],
    extras: Extras,
) -> Result<(Image, c_int)> {
    if version & 0xffff != LAYOUT {
        fail!("its layout has version {}, and only {LAYOUT} is known here", version & 0xffff);
    }
    // SAFETY: the caller's promise, for the contents, the host's table and the place for ours.
    unsafe {
        let objects = array(contents.objects, contents.object_count as usize).iter();
        let objects: Vec<_> = objects.map(|object| array(object.ptx, object.len)).collect();
        let leaves = leaf_kernels::find(&objects);
        let program = link_and_load(gpu, &objects, &leaves)?;
        let mut image = Image {
            key: address(contents),
            program,
            kernels: Vec::new(),
            tables: Vec::new(),
            mailbox: None,
        };
        let mut prepare = || {
            image.set_clock_tick(gpu.nameplate.clock_mhz)?;
            if version >> 16 >= FIRST_WITH_INDIRECT_CALLS && !extras.indirect_functions.is_null() {
                let count = contents.indirect_count.assume_init() as usize;
                image.map_indirect_functions(array(extras.indirect_functions, count))?;
            }
            if !extras.reverse_table.is_null() {
                let functions =
                    image.connect_reverse_offload(gpu, contents.kernel_count as usize)?;
                *extras.reverse_table = functions
                    .map_or(Ok(core::ptr::null_mut()), |functions| malloc_copy(&functions))?;
            }
            let symbols = image.find_symbols(gpu, contents, &leaves)?;
            CONSTRUCTORS.run(gpu, &image.program)?;
            *table = malloc_copy(&symbols)?;
            Ok(symbols.len() as c_int)
        };
        match prepare() {
            Ok(symbols) => Ok((image, symbols)),
            Err(failure) => {
                drop(image.unload());
                Err(failure)
            }
        }
    }
}
