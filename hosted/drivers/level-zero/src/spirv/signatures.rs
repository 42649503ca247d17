//! The parameters of a SPIR-V module's kernels.
//!
//! Level Zero wants each argument with its exact size, and has no call that tells it.

use std::collections::{HashMap, HashSet};

use super::{DECORATE, instructions, text, words};

const ENTRY_POINT: u32 = 15;
const TYPE_INT: u32 = 21;
const TYPE_FLOAT: u32 = 22;
const TYPE_VECTOR: u32 = 23;
const TYPE_ARRAY: u32 = 28;
const TYPE_STRUCT: u32 = 30;
const TYPE_POINTER: u32 = 32;
const TYPE_FORWARD_POINTER: u32 = 39;
const CONSTANT: u32 = 43;
const FUNCTION: u32 = 54;
const FUNCTION_PARAMETER: u32 = 55;

const DECORATION_PACKED: u32 = 10;
const DECORATION_ALIGNMENT: u32 = 44;
const STORAGE_WORKGROUP: u32 = 4;
const STORAGE_FUNCTION: u32 = 7;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Layout {
    pub size: usize,
    pub align: usize,
}

const POINTER: Layout = Layout { size: 8, align: 8 };

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Parameter {
    /// A number, vector, structure or address.
    Value(Layout),
    /// A pointer to a block's dynamic shared memory, which is set by its size.
    Local,
}

impl Parameter {
    /// The room that it takes among packed arguments.
    pub(crate) fn layout(self) -> Layout {
        match self {
            Self::Value(layout) => layout,
            Self::Local => POINTER,
        }
    }
}

/// Parameters by kernel name. A kernel that takes something unknown, such as an image, is left out.
pub(crate) type Signatures = HashMap<Vec<u8>, Vec<Parameter>>;

pub(crate) fn signatures(module: &[u8]) -> Signatures {
    let mut reader = Reader::default();
    instructions(&words(module)).for_each(|(opcode, operands)| reader.read(opcode, operands));
    let Reader { kernels, parameters, .. } = reader;
    let complete = |function| parameters.get(&function)?.iter().copied().collect::<Option<_>>();
    kernels.into_iter().filter_map(|(name, function)| Some((name, complete(function)?))).collect()
}

/// All keys are result ids.
#[derive(Default)]
struct Reader {
    kernels: Vec<(Vec<u8>, u32)>,
    packed: HashSet<u32>,
    alignments: HashMap<u32, usize>,
    constants: HashMap<u32, usize>,
    layouts: HashMap<u32, Layout>,
    /// Storage class and pointee.
    pointers: HashMap<u32, (u32, u32)>,
    function: u32,
    parameters: HashMap<u32, Vec<Option<Parameter>>>,
}

impl Reader {
    fn read(&mut self, opcode: u32, operands: &[u32]) {
        match (opcode, operands) {
            (ENTRY_POINT, &[_, function, ref name @ ..]) => {
                self.kernels.push((text(name), function));
            }
            (DECORATE, &[id, DECORATION_PACKED]) => _ = self.packed.insert(id),
            (DECORATE, &[id, DECORATION_ALIGNMENT, bytes]) => {
                _ = self.alignments.insert(id, bytes as usize)
            }
            (CONSTANT, &[_, id, value] | &[_, id, value, 0]) => {
                _ = self.constants.insert(id, value as usize)
            }
            (TYPE_POINTER, &[id, storage, pointee]) => {
                self.pointers.insert(id, (storage, pointee));
                self.layouts.insert(id, POINTER);
            }
            (FUNCTION, &[_, id, ..]) => {
                self.function = id;
                self.parameters.insert(id, Vec::new());
            }
            (FUNCTION_PARAMETER, &[of_type, id]) => {
                let parameter = self.parameter(of_type, id);
                self.parameters.entry(self.function).or_default().push(parameter);
            }
            (_, &[id, ref rest @ ..]) => {
                let layout = self.layout(opcode, id, rest).filter(|it| it.size > 0);
                self.layouts.extend(layout.map(|layout| (id, layout)));
            }
            _ => {}
        }
    }

    /// OpenCL C's layout of the type that an instruction declares.
    fn layout(&self, opcode: u32, id: u32, operands: &[u32]) -> Option<Layout> {
        let natural = |size: usize| size.is_power_of_two().then_some(Layout { size, align: size });
        match (opcode, operands) {
            (TYPE_INT | TYPE_FLOAT, &[bits, ..]) => natural(bits as usize / 8),
            (TYPE_FORWARD_POINTER, _) => Some(POINTER),
            (TYPE_VECTOR, &[element, count]) => {
                let lanes = count.checked_next_power_of_two()? as usize;
                natural(self.layouts.get(&element)?.size.checked_mul(lanes)?)
            }
            (TYPE_ARRAY, &[element, count]) => {
                let element = self.layouts.get(&element)?;
                Some(Layout {
                    size: element.size.checked_mul(*self.constants.get(&count)?)?,
                    ..*element
                })
            }
            (TYPE_STRUCT, members) => {
                let (mut size, mut widest) = (0usize, 1);
                for member in members {
                    let member = self.layouts.get(member)?;
                    let align = if self.packed.contains(&id) { 1 } else { member.align };
                    size = size.checked_next_multiple_of(align)?.checked_add(member.size)?;
                    widest = widest.max(align);
                }
                Some(Layout { size: size.checked_next_multiple_of(widest)?, align: widest })
            }
            _ => None,
        }
    }

    fn parameter(&self, of_type: u32, id: u32) -> Option<Parameter> {
        match self.pointers.get(&of_type) {
            Some((STORAGE_WORKGROUP, _)) => Some(Parameter::Local),
            // A structure is passed as a pointer to a private copy.
            Some((STORAGE_FUNCTION, pointee)) => {
                let mut layout = *self.layouts.get(pointee)?;
                let declared = self.alignments.get(&id).filter(|it| it.is_power_of_two());
                layout.align = declared.copied().unwrap_or(layout.align);
                Some(Parameter::Value(layout))
            }
            _ => self.layouts.get(&of_type).copied().map(Parameter::Value),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::spirv::assemble as module;

    fn sample(last_parameter: u32) -> Vec<u8> {
        module([
            (ENTRY_POINT, &[6, 20, u32::from(b'k')][..]),
            (DECORATE, &[7, DECORATION_PACKED]),
            (TYPE_INT, &[1, 8, 0]),
            (TYPE_FLOAT, &[2, 32]),
            (TYPE_VECTOR, &[3, 2, 3]),
            (CONSTANT, &[1, 4, 5]),
            (TYPE_ARRAY, &[5, 1, 4]),
            (TYPE_STRUCT, &[6, 1, 3, 5]),
            (TYPE_STRUCT, &[7, 1, 2]),
            (TYPE_POINTER, &[8, STORAGE_FUNCTION, 6]),
            (TYPE_POINTER, &[9, STORAGE_WORKGROUP, 2]),
            (TYPE_POINTER, &[10, 5, 6]),
            (FUNCTION, &[0, 20, 0, 0]),
            (FUNCTION_PARAMETER, &[1, 21]),
            (FUNCTION_PARAMETER, &[8, 22]),
            (FUNCTION_PARAMETER, &[7, 23]),
            (FUNCTION_PARAMETER, &[9, 24]),
            (FUNCTION_PARAMETER, &[last_parameter, 25]),
        ])
    }

    #[test]
    fn parameters_have_the_layout_of_opencl_c() {
        let value = |size, align| Parameter::Value(Layout { size, align });
        let wanted = [value(1, 1), value(48, 16), value(5, 1), Parameter::Local, value(8, 8)];
        assert_eq!(signatures(&sample(10))[&b"k"[..]], wanted);
    }

    #[test]
    fn a_kernel_with_an_unknown_parameter_has_no_signature() {
        assert!(signatures(&sample(99)).is_empty());
    }

    proptest! {
        #[test]
        fn damage_gives_no_impossible_layout(
            damage in prop::collection::vec((0..280usize, any::<u8>()), 0..6),
            cut in 0..20usize,
        ) {
            let mut bytes = sample(10);
            let size = bytes.len();
            damage.into_iter().for_each(|(at, byte)| bytes[at % size] = byte);
            bytes.truncate(size - cut);
            for parameter in signatures(&bytes).into_values().flatten() {
                prop_assert!(parameter.layout().size > 0 && parameter.layout().align.is_power_of_two());
            }
        }
    }
}
