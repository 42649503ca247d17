//! Modules and their logs. A native binary is an ELF file whose section `.text.test` is SPIR-V.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, HashMap};
use std::ffi::{CStr, c_char};
use std::process::Command;
use std::sync::Arc;
use std::{env, fs};

use object::{Object, ObjectSection};
use outboard_level_zero_sys::*;
use parking_lot::Mutex;

use crate::pocl::{Argument, Program};
use crate::spirv::{LOCATOR, Spirv};
use crate::state::{Handle, Outcome, State, answer, require_tag};

pub(crate) struct Module {
    pub context: Handle,
    pub device: usize,
    pub spirv: Spirv,
    shows_variables: bool,
    /// Absent until its imports are linked. Linked modules share one.
    built: Option<Arc<Built>>,
}

pub(crate) struct Built {
    pub program: Program,
    /// The start and the end of each variable.
    variables: HashMap<String, [u64; 2]>,
}

impl Module {
    pub(crate) fn built(&self) -> Outcome<Arc<Built>> {
        self.built.clone().map_or(answer(ZE_RESULT_ERROR_INVALID_MODULE_UNLINKED), Ok)
    }
}

/// A module without variables has no state, so one build of it serves every load.
fn build(spirv: Spirv) -> Result<Arc<Built>, String> {
    static STATELESS: Mutex<BTreeMap<Vec<u8>, Arc<Built>>> = Mutex::new(BTreeMap::new());
    if spirv.has_state() {
        return compile(spirv);
    }
    Ok(Arc::clone(match STATELESS.lock().entry(spirv.bytes()) {
        Entry::Occupied(known) => known.into_mut(),
        Entry::Vacant(new) => new.insert(compile(spirv)?),
    }))
}

fn compile(spirv: Spirv) -> Result<Arc<Built>, String> {
    let names: Vec<_> = spirv.variables().into_iter().map(|it| it.name).collect();
    let program = Program::build(&spirv.with_locator().bytes())?;
    let mut places = vec![[0; 2]; names.len()];
    if !names.is_empty() {
        let out = Argument::Pointer(places.as_mut_ptr() as u64);
        // SAFETY: the locator stores two words for each variable.
        unsafe { program.kernel(LOCATOR).run(&[out], [1; 3], [1; 3]) };
    }
    Ok(Arc::new(Built { program, variables: names.into_iter().zip(places).collect() }))
}

fn link(parts: &[Spirv]) -> Result<Spirv, String> {
    let file = |name| env::temp_dir().join(format!("ze-test-{}-{name}.spv", std::process::id()));
    let (inputs, output): (Vec<_>, _) = ((0..parts.len()).map(file).collect(), file(parts.len()));
    inputs.iter().zip(parts).for_each(|(path, part)| fs::write(path, part.bytes()).unwrap());
    // Making a library keeps the exports, and lets imports stay open.
    let mut linker = Command::new("spirv-link");
    let run = linker
        .args(&inputs)
        .args(["--create-library", "-o"])
        .arg(&output)
        .output()
        .expect("spirv-link");
    let linked = fs::read(&output).ok().and_then(|bytes| Spirv::parse(&bytes));
    inputs.iter().chain([&output]).for_each(|path| _ = fs::remove_file(path));
    linked
        .filter(|_| run.status.success())
        .ok_or_else(|| String::from_utf8_lossy(&run.stderr).into_owned())
}

fn native_code(image: &[u8]) -> Option<&[u8]> {
    object::File::parse(image).ok()?.section_by_name(".text.test")?.data().ok()
}

impl State {
    /// Hands out a log whether or not the step has failed.
    fn logged<T>(
        &mut self,
        log: Option<&mut Handle>,
        step: Result<T, String>,
        failure: ze_result_t,
    ) -> Outcome<T> {
        if let Some(log) = log {
            *log = self.logs.add(step.as_ref().err().cloned().unwrap_or_default());
        }
        step.or(answer(failure))
    }
}

entry_points! {
    fn zeModuleCreate(state, context: Handle, device: Handle, it: &ze_module_desc_t, to: &mut Handle, log: Option<&mut Handle>) {
        require_tag(it.stype, ZE_STRUCTURE_TYPE_MODULE_DESC)?;
        require!(it.inputSize > 0, "the module is empty");
        let device = state.place(context, device)?;
        // SAFETY: the caller passes an image of this size.
        let image = unsafe { std::slice::from_raw_parts(it.pInputModule, it.inputSize) };
        // SAFETY: and a C string or nothing.
        let options = unsafe { it.pBuildFlags.as_ref().map_or(c"", |it| CStr::from_ptr(it)) }.to_string_lossy();
        state.control.note(&options);
        let native = it.format == ZE_MODULE_FORMAT_NATIVE;
        let code = if native { native_code(image) } else { Some(image) };
        let spirv = code.and_then(Spirv::parse).ok_or_else(|| "error: the module is malformed".to_owned());
        let module = spirv.and_then(|spirv| {
            let built = if spirv.has_imports() { None } else { Some(build(spirv.clone())?) };
            let shows_variables = !native && options.contains("-ze-take-global-address");
            Ok(Module { context, device, spirv, shows_variables, built })
        });
        let failure = if native { ZE_RESULT_ERROR_INVALID_NATIVE_BINARY } else { ZE_RESULT_ERROR_MODULE_BUILD_FAILURE };
        let module = state.logged(log, module, failure)?;
        *to = state.modules.add(module);
        Ok(())
    }

    fn zeModuleDynamicLink(state, count: u32, modules: *const Handle, log: Option<&mut Handle>) {
        // SAFETY: the caller passes this many modules.
        let modules = unsafe { std::slice::from_raw_parts(modules, count as usize) };
        let parts = modules.iter().map(|&it| Ok(state.modules.get(it)?.spirv.clone())).collect::<Outcome<Vec<_>>>()?;
        let built = state.logged(log, link(&parts).and_then(build), ZE_RESULT_ERROR_MODULE_LINK_FAILURE)?;
        modules.iter().try_for_each(|&it| state.modules.get(it).map(|it| it.built = Some(built.clone())))
    }

    fn zeModuleDestroy[module](state, module: Handle) {
        state.modules.get(module)?;
        require!(!state.kernels.any(|it| it.module == module), "the module still has a kernel");
        state.modules.0.remove(&module);
        Ok(())
    }

    fn zeModuleGetProperties(state, module: Handle, to: &mut ze_module_properties_t) {
        to.flags = if state.modules.get(module)?.spirv.has_imports() { ZE_MODULE_PROPERTY_FLAG_IMPORTS } else { 0 };
        require_tag(to.stype, ZE_STRUCTURE_TYPE_MODULE_PROPERTIES)
    }

    fn zeModuleGetGlobalPointer(state, module: Handle, name: *const c_char, len: &mut u64, start: &mut u64) {
        let module = state.modules.get(module)?;
        // SAFETY: the caller passes a C string.
        let name = unsafe { CStr::from_ptr(name) }.to_string_lossy();
        if !module.spirv.variables().iter().any(|it| it.name == name) {
            // Intel's driver answers so unless the module was built to show its variables.
            let unknown = if module.shows_variables { ZE_RESULT_ERROR_INVALID_GLOBAL_NAME } else { ZE_RESULT_ERROR_UNSUPPORTED_FEATURE };
            return answer(unknown);
        }
        let [first, end] = module.built()?.variables[&*name];
        (*start, *len) = (first, end - first);
        Ok(())
    }

    fn zeModuleBuildLogGetString(state, log: Handle, size: &mut usize, to: *mut u8) {
        let text = format!("{}\0", state.logs.get(log)?);
        if !to.is_null() {
            require!(*size >= text.len(), "the log does not fit");
            // SAFETY: the caller has room for `size` bytes.
            unsafe { to.copy_from(text.as_ptr(), text.len()) };
        }
        *size = text.len();
        Ok(())
    }

    fn zeModuleBuildLogDestroy[log](state, log: Handle) {
        state.logs.get(log)?;
        state.logs.0.remove(&log);
        Ok(())
    }
}
