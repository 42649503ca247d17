//! Makes the variables of a linked OpenMP image visible again.
//!
//! Level Zero finds a variable by its linkage name. Clang links with `spirv-link`, which strips
//! those and leaves the debug names, so `declare target` variables would silently go unmapped.

use std::collections::{HashMap, HashSet};

use super::{DECORATE, HEADER_WORDS, encode, instructions, text, words};

const NAME: u32 = 5;
const CAPABILITY: u32 = 17;
const VARIABLE: u32 = 59;
/// Capabilities, extensions, the memory model, entry points and debug text precede decorations.
const PREAMBLE: [u32; 14] = [2, 3, 4, NAME, 6, 7, 10, 11, 14, 15, 16, CAPABILITY, 330, 331];

const CAPABILITY_LINKAGE: u32 = 5;
const DECORATION_LINKAGE: u32 = 41;
const EXPORT: u32 = 0;
const STORAGE_CROSS_WORKGROUP: u32 = 5;

/// The module with each global variable exported under its debug name, where that is unambiguous.
/// `None` if there is no such variable, or if the module has kept its exports.
pub(crate) fn with_variables_exported(module: &[u8]) -> Option<Vec<u8>> {
    let words = words(module);
    let (mut names, mut variables, mut imported) = (Vec::new(), HashSet::new(), HashSet::new());
    let mut uses = HashMap::<_, u32>::new();
    for instruction in instructions(&words) {
        match instruction {
            (DECORATE, [_, DECORATION_LINKAGE, .., EXPORT]) => return None,
            (DECORATE, [id, DECORATION_LINKAGE, ..]) => _ = imported.insert(id),
            (VARIABLE, [_, id, STORAGE_CROSS_WORKGROUP, ..]) => _ = variables.insert(id),
            (NAME, [id, name @ ..]) => {
                *uses.entry(text(name)).or_default() += 1;
                names.push((id, name));
            }
            _ => {}
        }
    }
    // An instruction's length has 16 bits, and the decoration is two words longer than the name's.
    names.retain(|&(id, name)| {
        let usable = uses[&text(name)] == 1 && !text(name).is_empty() && name.len() < 0xFFF0;
        usable && variables.contains(id) && !imported.contains(id)
    });
    if names.is_empty() {
        return None;
    }

    let preamble = instructions(&words).take_while(|(opcode, _)| PREAMBLE.contains(opcode));
    let (header, body) = words.split_at(HEADER_WORDS);
    let (preamble, rest) = body.split_at(preamble.map(|(_, operands)| operands.len() + 1).sum());
    let mut patched = header.to_vec();
    patched.extend(encode(CAPABILITY, &[CAPABILITY_LINKAGE]));
    patched.extend(preamble);
    for (&id, name) in names {
        patched.extend(encode(DECORATE, &[&[id, DECORATION_LINKAGE], name, &[EXPORT]].concat()));
    }
    patched.extend(rest);
    Some(patched.into_iter().flat_map(u32::to_le_bytes).collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::spirv::assemble;

    type Instruction = (u32, &'static [u32]);

    const NAMES: [Instruction; 4] =
        [(NAME, &[1, 65]), (NAME, &[2, 66]), (NAME, &[3, 66]), (NAME, &[4, 67])];
    /// One to export, two of one name, one in a block's memory, and one with no name.
    const VARIABLES: [Instruction; 5] = [
        (VARIABLE, &[9, 1, STORAGE_CROSS_WORKGROUP]),
        (VARIABLE, &[9, 2, STORAGE_CROSS_WORKGROUP]),
        (VARIABLE, &[9, 3, STORAGE_CROSS_WORKGROUP]),
        (VARIABLE, &[9, 4, 4]),
        (VARIABLE, &[9, 5, STORAGE_CROSS_WORKGROUP]),
    ];

    #[test]
    fn only_unambiguous_globals_are_exported() {
        let linkage: Instruction = (CAPABILITY, &[CAPABILITY_LINKAGE]);
        let export: Instruction = (DECORATE, &[1, DECORATION_LINKAGE, 65, EXPORT]);
        let wanted = assemble([&[linkage][..], &NAMES, &[export], &VARIABLES].concat());
        let stripped = assemble([&NAMES[..], &VARIABLES].concat());
        assert_eq!(with_variables_exported(&stripped), Some(wanted.clone()));
        assert_eq!(with_variables_exported(&wanted), None);
        assert_eq!(with_variables_exported(&stripped[..12]), None);
    }
}
