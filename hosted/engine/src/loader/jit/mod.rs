//! Bitcode images, from `-fopenmp-target-jit`: compiled on first use with the machine's LLVM.

mod llvm;

use super::cache;
use crate::device::Device;
use crate::failure::{Failure, Result};
use crate::image::Image;
use crate::report::indented;
use crate::settings::{Jit, is_privileged, settings};
use core::ffi::CStr;
use outboard_backend::Format;
use std::io::ErrorKind;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{Command, Stdio};

/// What the device's driver can load in place of a bitcode image; `None` for any other image.
pub(crate) fn compile(image: &Image<'_>, device: &Device) -> Result<Option<Vec<u8>>> {
    if image.format != Format::Bitcode {
        return Ok(None);
    }
    if settings().jit != Jit::DEFAULT {
        // These settings are for experiments, which the cache must neither answer nor keep.
        return compile_afresh(image, device).map(Some);
    }
    let is_linked = device.facts().runs_on_host;
    // Linking binds it to symbol versions of this C library, which the other machines that share
    // the cache may lack.
    // SAFETY: it has no preconditions, and returns a constant C string.
    let version = unsafe { CStr::from_ptr(libc::gnu_get_libc_version()) };
    let libc = if is_linked { version } else { c"" };
    let entry = cache::Entry::find(&[image.bytes, libc.to_bytes()], device.architecture());
    let compiler = match llvm::identity() {
        Ok(compiler) => compiler,
        // With no LLVM here, what any has made will do, as on a node that shares a home folder.
        Err(absent) => return entry.and_then(|entry| entry.read_by_any()).map(Some).ok_or(absent),
    };
    let entry = entry.map(|entry| entry.made_by(&compiler));
    if let Some(cached) = entry.as_ref().and_then(cache::Entry::read) {
        return Ok(Some(cached));
    }
    let compiled = compile_afresh(image, device)?;
    entry.inspect(|entry| entry.write(&compiled));
    Ok(Some(compiled))
}

fn compile_afresh(image: &Image<'_>, device: &Device) -> Result<Vec<u8>> {
    let (jit, is_linked) = (&settings().jit, device.facts().runs_on_host);
    let read = |setting: &str, path: &Path| {
        std::fs::read(path).map_err(|error| {
            Failure::new(format_args!("cannot read {setting}, {}: {error}", path.display()))
        })
    };
    let object = if let Some(path) = &jit.replacement_object {
        read("LIBOMPTARGET_JIT_REPLACEMENT_OBJECT", path)?
    } else {
        let replacement = jit.replacement_module.as_deref();
        let replacement = replacement.map(|path| read("LIBOMPTARGET_JIT_REPLACEMENT_MODULE", path));
        let replacement = replacement.transpose()?;
        let module = replacement.as_deref().unwrap_or(image.bytes);
        if is_linked {
            llvm::to_object(module)
        } else {
            llvm::to_ptx(module, device.architecture())
        }?
    };
    if is_linked { link(&object) } else { Ok(object) }
}

/// Makes a shared object, whose undefined symbols are found in the program when it is loaded.
fn link(object: &[u8]) -> Result<Vec<u8>> {
    let failed = |error| Failure::new(format_args!("linking its compiled bitcode: {error}"));
    let private = PermissionsExt::from_mode(0o700);
    let folder = tempfile::Builder::new().permissions(private).tempdir().map_err(failed)?;
    let (input, output) = (folder.path().join("image.o"), folder.path().join("image.so"));
    std::fs::write(&input, object).map_err(failed)?;
    for linker in ["cc", "clang", "gcc"] {
        let mut command = Command::new(linker);
        if is_privileged() {
            // Many variables choose what a compiler runs and links.
            command.env_clear().env("PATH", "/usr/bin:/bin");
        }
        command.args(["-shared", "-Wl,-Bsymbolic", "-o"]).args([&output, &input]).arg("-lm");
        match command.env_remove("LD_PRELOAD").stdin(Stdio::null()).output() {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Err(error) => return Err(failed(error)),
            Ok(done) if done.status.success() => return std::fs::read(&output).map_err(failed),
            Ok(done) => crate::fail!(
                "{linker} could not link its compiled bitcode: {}",
                indented(&String::from_utf8_lossy(&done.stderr))
            ),
        }
    }
    crate::fail!(
        "its image is LLVM bitcode, and no `cc` is on PATH to link it; install one (on Debian, `apt install gcc`)"
    )
}

/// Says why bitcode cannot be compiled on this machine, if it cannot.
pub fn check_compiler() -> Result<()> {
    llvm::identity().map(drop)
}
