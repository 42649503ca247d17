//! The names of kernels and variables, as the user wrote them.

use super::site;
use crate::symbols::readable_kernel;
use core::ffi::{CStr, c_char};
use outboard_core::driver::Kernel;
use outboard_core::internal::Step;
use outboard_core::lifecycle::ProgramId;
use outboard_core::observe::Happening;
use outboard_engine::Device;
use parking_lot::RwLock;
use rustc_hash::{FxBuildHasher, FxHashMap};
use std::ffi::CString;
use std::sync::Arc;

/// A kernel that has been looked up.
#[derive(Debug)]
pub(crate) struct KernelName {
    pub(crate) program: ProgramId,
    /// As the image has it.
    pub(crate) symbol: CString,
    /// Demangled. An OpenMP region is `function:line`.
    pub(crate) readable: String,
}

/// The expression in a map clause.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Variable {
    /// As it was written, such as `a[0:n]`. What a mapper adds to a clause is `data[0:len] of a`.
    pub name: String,
    /// For such a part, the clause's own expression.
    pub(crate) whole: Option<String>,
}

type Names<K, V> = RwLock<FxHashMap<K, V>>;

/// By the address of the device and the driver's handle.
static KERNELS: Names<(usize, u64), Arc<KernelName>> =
    RwLock::new(FxHashMap::with_hasher(FxBuildHasher));
static VARIABLES: Names<usize, Option<Arc<Variable>>> =
    RwLock::new(FxHashMap::with_hasher(FxBuildHasher));

/// Pairs of labels: a clause's, and that of an item which the clause's mapper adds. A label with
/// the [`PART`] bit is an index into this list.
static PARTS: RwLock<Vec<[usize; 2]>> = RwLock::new(Vec::new());
static PART_INDICES: Names<[usize; 2], usize> = RwLock::new(FxHashMap::with_hasher(FxBuildHasher));
/// No address has this bit.
const PART: usize = 1 << (usize::BITS - 1);

fn key(device: &Device, kernel: &Kernel) -> (usize, u64) {
    (core::ptr::from_ref(device).addr(), kernel.handle)
}

#[inline]
pub(super) fn observe(device: &Device, happening: &Happening<'_>) {
    match *happening {
        Happening::Step(Step::KernelFound { program, name, kernel }) => {
            let readable = readable_kernel(&name.to_string_lossy());
            let name = KernelName { program, symbol: name.to_owned(), readable };
            KERNELS.write().insert(key(device, &kernel), Arc::new(name));
        }
        // Its library may be going too, and another may take its addresses.
        Happening::Unloaded { .. } => {
            site::forget_addresses();
            VARIABLES.write().clear();
        }
        _ => {}
    }
}

/// The name of a kernel that is being launched.
pub(crate) fn kernel(device: &Device, kernel: &Kernel) -> Option<Arc<KernelName>> {
    KERNELS.read().get(&key(device, kernel)).cloned()
}

/// The variable that a mapping item's label names, in programs built with `-g`.
pub(crate) fn variable(label: usize) -> Option<Arc<Variable>> {
    let known = VARIABLES.read().get(&label).cloned();
    known.unwrap_or_else(|| {
        let read = read_label(label).map(Arc::new);
        VARIABLES.write().entry(label).or_insert(read).clone()
    })
}

/// The label for an item that a user-defined mapper adds to a clause. The mapper's own label,
/// `part`, is not enough: it names the mapper's placeholder, and not the clause's variable.
#[inline]
pub fn part_label(clause: usize, part: usize) -> usize {
    #[cold]
    fn of_pair(pair: [usize; 2]) -> usize {
        let known = PART_INDICES.read().get(&pair).copied();
        let add = || {
            let mut parts = PARTS.write();
            parts.push(pair);
            parts.len() - 1
        };
        PART | known.unwrap_or_else(|| *PART_INDICES.write().entry(pair).or_insert_with(add))
    }
    if !crate::tool::tools().is_empty() && clause != 0 { of_pair([clause, part]) } else { part }
}

/// `v.data[0:v.len]` without the placeholder that it starts with, unless that is all of it.
fn members(part: &str) -> Option<String> {
    let is_in_name = |c: char| c.is_alphanumeric() || c == '_';
    let end = part.find(|c| !is_in_name(c))?;
    // Fortran selects a member with `%`.
    let prefix = part.get(..=end).filter(|prefix| prefix.ends_with(['.', '%']))?;
    let mut text = String::new();
    for piece in part.split_inclusive(prefix) {
        let stands_alone =
            |before: &&str| !before.ends_with(|c| is_in_name(c) || ".%>".contains(c));
        text += piece.strip_suffix(prefix).filter(stands_alone).unwrap_or(piece);
    }
    Some(text)
}

/// The same as `variable`, without its cache.
pub fn read_label(label: usize) -> Option<Variable> {
    if label & PART == 0 {
        return label_text(label).map(|name| Variable { name, whole: None });
    }
    let [clause, part] = *PARTS.read().get(label & !PART)?;
    let whole = label_text(clause)?;
    // An array of structures is itself an item, with the label of its clause.
    let members = label_text(part).filter(|_| part != clause).as_deref().and_then(members);
    let name = members.map_or_else(|| whole.clone(), |members| format!("{members} of {whole}"));
    Some(Variable { name, whole: Some(whole) })
}

/// The compiler's label is 0, or the address of its text `;name;file;line;column;;`.
fn label_text(label: usize) -> Option<String> {
    let text = core::ptr::with_exposed_provenance(label);
    // A mapping can outlive the library that made it, and its name is then gone.
    outboard_process::files::at(label as u64)?;
    // SAFETY: a label that is in a library is a C string.
    let [name, ..] = unsafe { clang_fields(text) }?;
    Some(name)
}

/// The fields of a string of the form `;a;b;c;d;;`, unless they are all unknown.
///
/// # Safety
///
/// `text` is null or a C string.
pub unsafe fn clang_fields(text: *const c_char) -> Option<[String; 4]> {
    // SAFETY: the caller's promise.
    let text = (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) })?.to_string_lossy();
    let mut fields = text.strip_prefix(';')?.split(';').map(str::to_owned);
    let fields = [fields.next()?, fields.next()?, fields.next()?, fields.next()?];
    (fields[0] != "unknown").then_some(fields)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mappers_placeholder_is_left_out() {
        for (part, expected) in [
            ("v.data[0:v.len]", Some("data[0:len]")),
            ("v.a.v.b[dev.n:v.p->v.n]", Some("a.v.b[dev.n:p->v.n]")),
            ("it%rows(1:it%n)", Some("rows(1:n)")),
            ("v", None),
            ("v[0:1]", None),
        ] {
            assert_eq!(members(part).as_deref(), expected);
        }
    }
}
