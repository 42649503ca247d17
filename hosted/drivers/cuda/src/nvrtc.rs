//! NVRTC, the library of NVIDIA's toolkit that compiles CUDA C++. It is loaded when first needed.

use crate::api::{Api, out};
use core::ffi::{CStr, c_char, c_int, c_void};
use core::ptr::{null, null_mut};
use libloading::os::unix::Library;
use outboard_backend::Compiler;
use std::ffi::CString;
use std::path::PathBuf;
use std::sync::OnceLock;

type Program = *mut c_void;
type Texts = *const *const c_char;

/// The two calls that give one output of a compilation: its size, and then its bytes.
struct Output {
    size: unsafe extern "C" fn(Program, *mut usize) -> c_int,
    bytes: unsafe extern "C" fn(Program, *mut u8) -> c_int,
}

impl Output {
    /// It is empty if the compilation made none.
    ///
    /// # Safety
    ///
    /// The program is alive.
    unsafe fn of(&self, program: Program) -> Vec<u8> {
        let mut len = 0;
        // SAFETY: the caller's promise, and each call gets room for its answer.
        unsafe {
            if (self.size)(program, &mut len) != 0 || len == 0 {
                return Vec::new();
            }
            let mut bytes = vec![0; len];
            if (self.bytes)(program, bytes.as_mut_ptr()) == 0 { bytes } else { Vec::new() }
        }
    }
}

pub(crate) struct Nvrtc {
    identity: String,
    /// The compute capabilities that it compiles for, such as 90.
    capabilities: Vec<c_int>,
    create: unsafe extern "C" fn(
        *mut Program,
        *const c_char,
        *const c_char,
        c_int,
        Texts,
        Texts,
    ) -> c_int,
    compile: unsafe extern "C" fn(Program, c_int, Texts) -> c_int,
    destroy: unsafe extern "C" fn(*mut Program) -> c_int,
    describe: unsafe extern "C" fn(c_int) -> *const c_char,
    log: Output,
    cubin: Output,
    ptx: Output,
}

/// The library's names, the best first. A driver cannot load what a later major release compiles.
fn names() -> impl Iterator<Item = String> + Clone {
    // SAFETY: `out` gives room for the answer.
    let version = |api: &Api| out(|version| unsafe { api.cuDriverGetVersion(version) }).ok();
    let newest = Api::get().ok().and_then(version).map_or(13, |version| version / 1000);
    let numbered = (12..=newest).rev().map(|major| format!("libnvrtc.so.{major}"));
    numbered.chain(["libnvrtc.so.11.2".to_owned()])
}

impl Nvrtc {
    /// A failure is not remembered, since the program may yet load the library itself.
    pub(crate) fn get(toolkits: &[PathBuf]) -> Result<&'static Self, String> {
        static LOADED: OnceLock<Nvrtc> = OnceLock::new();
        if let Some(loaded) = LOADED.get() {
            return Ok(loaded);
        }
        let within = |toolkit: &PathBuf| ["lib64", "lib"].map(|folder| toolkit.join(folder));
        // With an empty folder, the dynamic loader searches.
        let usual = [PathBuf::new(), "/usr/local/cuda/lib64".into()];
        let (folders, names) = (toolkits.iter().flat_map(within).chain(usual), names());
        let mut paths = folders.flat_map(|folder| names.clone().map(move |it| folder.join(it)));
        // SAFETY: loading NVRTC runs only its own initialisers.
        let library = paths.find_map(|path| unsafe { Library::new(&path) }.ok()).ok_or_else(|| {
            format!(
                "NVRTC is not installed: none of {} can be loaded. Install it from NVIDIA's CUDA \
                 toolkit, and set CUDA_HOME or LD_LIBRARY_PATH if it is not in /usr/local/cuda",
                names.clone().collect::<Vec<_>>().join(", ")
            )
        })?;
        // SAFETY: it is NVRTC, and stays loaded.
        let found = unsafe { Self::find(&library) };
        let found = found.map_err(|error| format!("NVRTC lacks a function: {error}"))?;
        library.into_raw();
        Ok(LOADED.get_or_init(|| found))
    }

    /// # Safety
    ///
    /// `library` is NVRTC, and outlives the result.
    unsafe fn find(library: &Library) -> Result<Self, libloading::Error> {
        type Numbers = unsafe extern "C" fn(*mut c_int) -> c_int;
        type Version = unsafe extern "C" fn(*mut c_int, *mut c_int) -> c_int;
        // SAFETY: each signature is the one in `nvrtc.h`, and each call gets room for its answer.
        unsafe {
            let (mut major, mut minor, mut count) = (0, 0, 0);
            library.get::<Version>("nvrtcVersion")?(&mut major, &mut minor);
            library.get::<Numbers>("nvrtcGetNumSupportedArchs")?(&mut count);
            let mut capabilities = vec![0; count as usize];
            library.get::<Numbers>("nvrtcGetSupportedArchs")?(capabilities.as_mut_ptr());
            let output = |name: &str| {
                let size = *library.get(format!("{name}Size").as_str())?;
                Ok::<_, libloading::Error>(Output { size, bytes: *library.get(name)? })
            };
            Ok(Self {
                identity: format!("nvrtc-{major}.{minor}"),
                capabilities,
                create: *library.get("nvrtcCreateProgram")?,
                compile: *library.get("nvrtcCompileProgram")?,
                destroy: *library.get("nvrtcDestroyProgram")?,
                describe: *library.get("nvrtcGetErrorString")?,
                log: output("nvrtcGetProgramLog")?,
                cubin: output("nvrtcGetCUBIN")?,
                ptx: output("nvrtcGetPTX")?,
            })
        }
    }
}

/// What to compile for: machine code for the GPU itself, or else PTX for the newest GPU before it
/// that this NVRTC knows. If it knows neither, its own error says so.
fn target(capabilities: &[c_int], architecture: &str) -> String {
    let wanted = architecture.trim_start_matches("sm_").parse().unwrap_or(0);
    match capabilities.iter().filter(|&&known| known <= wanted).max() {
        Some(&older) if older < wanted => format!("compute_{older}"),
        _ => architecture.to_owned(),
    }
}

fn has_option(options: &[CString], names: &[&str]) -> bool {
    let is_named = |option: &[u8]| names.iter().any(|name| option.starts_with(name.as_bytes()));
    options.iter().any(|option| is_named(option.to_bytes().trim_ascii_start()))
}

impl Compiler for Nvrtc {
    fn identity(&self) -> &str {
        &self.identity
    }

    fn reads_files(&self, source: &CStr, options: &[CString]) -> bool {
        memchr::memmem::find(source.to_bytes(), b"include").is_some()
            || has_option(options, &["-include", "--pre-include", "-use-pch", "--use-pch"])
    }

    fn compile(
        &self,
        source: &CStr,
        options: &[CString],
        architecture: &str,
        log: &mut String,
    ) -> Result<Vec<u8>, String> {
        let target = format!("--gpu-architecture={}\0", target(&self.capabilities, architecture));
        let mut texts: Vec<_> = options.iter().map(|option| option.as_ptr()).collect();
        if !has_option(options, &["-arch", "--gpu-architecture"]) {
            texts.push(target.as_ptr().cast());
        }
        // SAFETY: all the texts end in a zero byte and outlive the program, which is destroyed last.
        // The text of an error code is static.
        unsafe {
            let check = |code| match code {
                0 => Ok(()),
                _ => Err(CStr::from_ptr((self.describe)(code)).to_string_lossy().into_owned()),
            };
            let (mut program, name) = (null_mut(), c"source.cu".as_ptr());
            check((self.create)(&mut program, source.as_ptr(), name, 0, null(), null()))?;
            let compiled = check((self.compile)(program, texts.len() as c_int, texts.as_ptr()));
            log.push_str(String::from_utf8_lossy(&self.log.of(program)).trim_end_matches('\0'));
            let image = compiled.and_then(|()| {
                let mut images = [&self.cubin, &self.ptx].into_iter().map(|it| it.of(program));
                let neither = "with these options it makes neither a cubin nor PTX";
                images.find(|image| image.len() > 1).ok_or_else(|| neither.to_owned())
            });
            (self.destroy)(&mut program);
            image
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gpu_that_is_newer_than_the_compiler_gets_ptx() {
        let targets = ["sm_90", "sm_120", "sm_50"].map(|gpu| target(&[75, 80, 90], gpu));
        assert_eq!(targets, ["sm_90", "compute_90", "sm_50"]);
    }

    #[test]
    #[ignore = "needs NVRTC"]
    fn source_becomes_a_cubin_or_ptx_or_a_log() {
        let toolkits = Vec::from_iter(std::env::var_os("CUDA_HOME").map(PathBuf::from));
        let (nvrtc, mut log) = (Nvrtc::get(&toolkits).unwrap(), String::new());
        let source = c"extern \"C\" __global__ void set(int *to) { *to = VALUE; }";
        let options = [c"-DVALUE=1".to_owned()];
        assert!(
            nvrtc.compile(source, &options, "sm_90", &mut log).unwrap().starts_with(b"\x7fELF")
        );
        let ptx = nvrtc.compile(source, &options, "sm_9990", &mut log).unwrap();
        assert!(String::from_utf8_lossy(&ptx).contains(".entry set(") && log.is_empty(), "{log}");
        assert!(nvrtc.compile(source, &[], "sm_90", &mut log).is_err());
        assert!(log.contains("source.cu(1)") && log.contains("VALUE"), "{log}");
        assert!(!nvrtc.reads_files(source, &options) && nvrtc.reads_files(c"#include <a>", &[]));
    }
}
