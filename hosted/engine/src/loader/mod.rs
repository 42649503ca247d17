//! The one way from bytes to a loaded program, for every front end.
//!
//! 1. [`identify`] reads the image's headers, and refuses one that the device cannot run.
//! 2. [`Program::load`] compiles it if it is bitcode, through the cache, and gives it to the driver.
//!    [`Program::link`] does the same for objects that must be linked.
//! 3. The front end sets the image's variables.
//! 4. The image's calls to the host are connected, and its constructors run.
//!
//! A failure at any step leaves nothing loaded. Source text is first made an image by [`compile`].

mod cache;
mod jit;
mod module;
mod rpc;
mod source;
mod structors;

pub use jit::check_compiler;
pub use module::Module;
pub use rpc::callbacks::{RpcCallback, register_rpc_callback, unregister_rpc_callback};
pub use source::{SourceError, compile};

use crate::device::Device;
use crate::failure::{Failure, Result};
use crate::image::{Image, ImageError};
use crate::report::indented;
use crate::settings::settings;
use core::fmt;
use outboard_core::internal::prelude::*;
use outboard_process::calls::with_deep_stack;
use std::ffi::CString;
use structors::{CONSTRUCTORS, DESTRUCTORS};

/// The step at which loading failed.
#[derive(Debug)]
pub enum LoadError {
    /// The bytes are not an image.
    Image(ImageError),
    /// The image is for another device.
    WrongDevice(Failure),
    /// It could not be compiled or linked.
    Compile(Failure),
    /// The driver refused it, and its compiler or loader said this.
    Driver(outboard_core::Error, String),
    /// It was loaded, but could not be set up, or its constructors failed.
    Start(Failure),
}

impl fmt::Display for LoadError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Image(why) => why.fmt(f),
            Self::WrongDevice(why) | Self::Compile(why) | Self::Start(why) => why.fmt(f),
            Self::Driver(error, log) if log.is_empty() => error.fmt(f),
            Self::Driver(error, log) => write!(f, "{error}: {}", indented(log)),
        }
    }
}

impl From<LoadError> for Failure {
    fn from(error: LoadError) -> Self {
        Self::new(error)
    }
}

/// The image in these bytes, if the device can run it.
pub fn identify<'a>(device: &Device, bytes: &'a [u8]) -> Result<Image<'a>, LoadError> {
    if device.backend().reads_itself(bytes) {
        return Ok(Image::opaque(bytes));
    }
    let image = Image::read(bytes).map_err(LoadError::Image)?;
    if image.fit(device).is_some() {
        return Ok(image);
    }
    let (built, name, found) = (&image.architecture, device.name(), device.architecture());
    let why = format_args!("the image is for {built}, and {name} is {found}");
    Err(LoadError::WrongDevice(Failure::new(why)))
}

/// An image that is loaded on a device, and whose constructors have run.
pub struct Program {
    /// Its kernels and variables.
    pub module: Module,
    destructors: Vec<CString>,
}

impl Program {
    /// Loads an image that suits the device. `prepare` sets its variables before any of its code runs.
    /// `label` is what the front end's users call the device.
    ///
    /// # Safety
    ///
    /// The image is trusted: loading it may run it.
    pub unsafe fn load(
        device: &'static Device,
        image: &Image<'_>,
        label: &dyn fmt::Display,
        prepare: impl FnOnce(Module, &Image<'_>) -> Result<()>,
    ) -> Result<Self, LoadError> {
        with_deep_stack(|| {
            let compiled = jit::compile(image, device).map_err(LoadError::Compile)?;
            let compiled = compiled.as_deref().map(|bytes| identify(device, bytes)).transpose()?;
            let compiled = compiled.map(|compiled| Image { release: image.release, ..compiled });
            let image = compiled.as_ref().unwrap_or(image);
            // SAFETY: the caller's promise.
            let module = unsafe { give_to_driver(device, image.bytes) }?;
            let symbols = image.symbols();
            let program = Self { module, destructors: DESTRUCTORS.listed_in(&symbols) };
            let construct = || CONSTRUCTORS.run(module, &CONSTRUCTORS.listed_in(&symbols));
            let started = prepare(module, image)
                .and_then(|()| rpc::start(module, image, &symbols, label, construct));
            // SAFETY: none of its kernels has been handed out. The first failure is the one to report.
            started.inspect_err(|_| _ = unsafe { program.unload() }).map_err(LoadError::Start)?;
            Ok(program)
        })
    }

    /// Has the driver link objects into an image, and loads that. The image is cached by `key`, which
    /// must stand for all that `objects` makes.
    ///
    /// # Safety
    ///
    /// The objects are trusted, and are what the driver's linker takes.
    pub unsafe fn link<O: AsRef<[u8]>>(
        device: &'static Device,
        key: &[&[u8]],
        objects: impl FnOnce() -> Vec<O>,
    ) -> Result<Self, LoadError> {
        let level = settings().ptx_optimisation;
        let linker = format!("{} {level:?}", device.name());
        let key = [&[linker.as_bytes()], key].concat();
        let entry = cache::Entry::find(&key, device.architecture());
        let load = |image: &[u8]| {
            // SAFETY: it was made from those objects, and the cache is the user's alone.
            let module = unsafe { give_to_driver(device, image) }?;
            Ok(Self { module, destructors: Vec::new() })
        };
        with_deep_stack(|| {
            // An entry that the driver refuses is replaced.
            if let Some(Ok(program)) =
                entry.as_ref().and_then(cache::Entry::read).map(|it| load(&it))
            {
                return Ok(program);
            }
            let objects = objects();
            let objects: Vec<&[u8]> = objects.iter().map(AsRef::as_ref).collect();
            let (mut log, mut image) = (String::new(), Vec::new());
            let keep = &mut |linked: &[u8]| image = linked.to_vec();
            // SAFETY: the caller's promise.
            if let Err(error) = unsafe { device.executor().link(&objects, level, &mut log, keep) } {
                return Err(LoadError::Compile(Failure::new(format_args!(
                    "{error}, for {}. The driver's compiler says:\n    {}",
                    device.architecture(),
                    indented(&log)
                ))));
            }
            load(&image).inspect(|_| _ = entry.inspect(|entry| entry.write(&image)))
        })
    }

    /// Whether [`Program::run_destructors`] has anything to run.
    pub fn has_destructors(&self) -> bool {
        !self.destructors.is_empty()
    }

    /// Runs its destructors on the device, and waits.
    pub fn run_destructors(&self) -> Result<()> {
        DESTRUCTORS.run(self.module, &self.destructors)
    }

    /// Takes it off the device.
    ///
    /// # Safety
    ///
    /// None of its kernels is queued, and neither they nor its variables are used afterwards.
    pub unsafe fn unload(&self) -> outboard_core::Result<()> {
        rpc::stop(self.module);
        // SAFETY: the caller's promise.
        unsafe { self.module.device.executor().unload(self.module.id) }
    }
}

/// # Safety
///
/// The image is trusted.
unsafe fn give_to_driver(device: &'static Device, image: &[u8]) -> Result<Module, LoadError> {
    let mut log = String::new();
    // SAFETY: the caller's promise.
    let loaded = unsafe { device.executor().load(image, &mut log) };
    loaded.map(|id| Module { device, id }).map_err(|error| LoadError::Driver(error, log))
}
