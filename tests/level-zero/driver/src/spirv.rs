//! The names in a SPIR-V module, and an added kernel that tells where its variables are, which
//! OpenCL has no call for.

use std::ffi::CStr;

const CAPABILITY: u32 = 17;
const ENTRY_POINT: u32 = 15;
const MEMORY_MODEL: u32 = 14;
const TYPE_VOID: u32 = 19;
const TYPE_INT: u32 = 21;
const TYPE_POINTER: u32 = 32;
const TYPE_FUNCTION: u32 = 33;
const CONSTANT: u32 = 43;
const COMPOSITES: [u32; 2] = [44, 51];
const CONSTANT_NULL: u32 = 46;
const SPEC_CONSTANT_OP: u32 = 52;
const FUNCTION: u32 = 54;
const FUNCTION_PARAMETER: u32 = 55;
const FUNCTION_END: u32 = 56;
const VARIABLE: u32 = 59;
const STORE: u32 = 62;
const PTR_ACCESS_CHAIN: u32 = 67;
const DECORATE: u32 = 71;
const CONVERT_PTR_TO_U: u32 = 117;
const LABEL: u32 = 248;
const RETURN: u32 = 253;

const IS_CONSTANT: u32 = 22;
const LINKAGE: u32 = 41;
const IMPORT: u32 = 1;
const CROSS_WORKGROUP: u32 = 5;

/// The added kernel. It stores the start and the end of each of [`Spirv::variables`].
pub(crate) const LOCATOR: &CStr = c"ze_test_locator";

/// Each instruction is its opcode and then its operands.
#[derive(Clone)]
pub(crate) struct Spirv {
    header: [u32; 5],
    instructions: Vec<Vec<u32>>,
}

pub(crate) struct Variable {
    pub name: String,
    id: u32,
    pointer_type: u32,
}

fn text(words: &[u32]) -> String {
    let bytes = words.iter().flat_map(|word| word.to_le_bytes());
    bytes.take_while(|&byte| byte != 0).map(char::from).collect()
}

fn words(bytes: &[u8]) -> Option<Vec<u32>> {
    let (words, rest) = bytes.as_chunks();
    rest.is_empty().then(|| words.iter().map(|&word| u32::from_le_bytes(word)).collect())
}

impl Spirv {
    pub(crate) fn parse(bytes: &[u8]) -> Option<Self> {
        let words = words(bytes)?;
        let (&header, mut rest) = words.split_first_chunk().filter(|it| it.0[0] == 0x0723_0203)?;
        let mut instructions = Vec::new();
        while let Some(first) = rest.first() {
            let (instruction, later) = rest.split_at_checked(*first as usize >> 16)?;
            instructions.push([&[first & 0xFFFF], instruction.get(1..)?].concat());
            rest = later;
        }
        let whole = instructions.last().is_some_and(|it| it[0] == FUNCTION_END);
        whole.then_some(Self { header, instructions })
    }

    pub(crate) fn bytes(&self) -> Vec<u8> {
        let mut words = self.header.to_vec();
        for it in &self.instructions {
            words.push((it.len() as u32) << 16 | it[0]);
            words.extend(&it[1..]);
        }
        words.into_iter().flat_map(u32::to_le_bytes).collect()
    }

    fn all(&self, opcode: u32) -> impl Iterator<Item = &[u32]> {
        self.instructions.iter().filter(move |it| it[0] == opcode).map(|it| &it[1..])
    }

    /// Ids with their name and kind of linkage.
    fn linked(&self) -> impl Iterator<Item = (u32, String, u32)> {
        self.all(DECORATE).filter_map(|it| match it {
            [id, LINKAGE, name @ .., kind] => Some((*id, text(name), *kind)),
            _ => None,
        })
    }

    pub(crate) fn has_kernel(&self, name: &str) -> bool {
        self.all(ENTRY_POINT).any(|it| text(&it[2..]) == name)
    }

    pub(crate) fn has_state(&self) -> bool {
        self.all(VARIABLE).any(|it| it[2] == CROSS_WORKGROUP)
    }

    pub(crate) fn has_imports(&self) -> bool {
        self.linked().any(|(_, name, kind)| kind == IMPORT && !name.starts_with("__spirv_"))
    }

    pub(crate) fn variables(&self) -> Vec<Variable> {
        let exported = self.linked().filter(|it| it.2 != IMPORT);
        let variable = |(id, name, _)| {
            let it = self.all(VARIABLE).find(|it| it[1] == id && it[2] == CROSS_WORKGROUP)?;
            Some(Variable { name, id, pointer_type: it[0] })
        };
        exported.filter_map(variable).collect()
    }

    fn fresh_id(&mut self) -> u32 {
        self.header[3] += 1;
        self.header[3] - 1
    }

    fn position(&self, opcode: u32) -> usize {
        self.instructions.iter().position(|it| it[0] == opcode).unwrap()
    }

    /// Finds or adds a type.
    fn declare(&mut self, opcode: u32, operands: &[u32]) -> u32 {
        let known = self.all(opcode).find(|it| it[1..] == *operands).map(|it| it[0]);
        known.unwrap_or_else(|| {
            let id = self.fresh_id();
            self.instructions.insert(self.position(FUNCTION), [&[opcode, id], operands].concat());
            id
        })
    }

    /// Adds an instruction that has a result, to the end or among the declarations.
    fn emit(&mut self, opcode: u32, of_type: u32, operands: &[u32]) -> u32 {
        let id = self.fresh_id();
        let at = if opcode == CONSTANT { self.position(FUNCTION) } else { self.instructions.len() };
        self.instructions.insert(at, [&[opcode, of_type, id], operands].concat());
        id
    }

    /// PoCL 7.1 leaves a structure uninitialised if its initialiser holds an address, as that of an
    /// OpenMP kernel's environment does. With null there, the other members are right.
    fn clear_addresses_in_initialisers(&mut self) {
        let pointers: Vec<_> = self.all(TYPE_POINTER).map(|it| it[0]).collect();
        let addresses = self.all(SPEC_CONSTANT_OP).filter(|it| pointers.contains(&it[0]));
        for (of_type, address) in addresses.map(|it| (it[0], it[1])).collect::<Vec<_>>() {
            let null = self.fresh_id();
            let is_cast = |it: &Vec<u32>| it.starts_with(&[SPEC_CONSTANT_OP, of_type, address]);
            let at = self.instructions.iter().position(is_cast).unwrap();
            self.instructions.insert(at, vec![CONSTANT_NULL, of_type, null]);
            for composite in self.instructions.iter_mut().filter(|it| COMPOSITES.contains(&it[0])) {
                composite[3..].iter_mut().filter(|it| **it == address).for_each(|it| *it = null);
            }
        }
    }

    pub(crate) fn with_locator(mut self) -> Self {
        const INT64: u32 = 11;
        const KERNEL: u32 = 6;
        let variables = self.variables();
        self.clear_addresses_in_initialisers();
        // PoCL may give each kernel its own copy of a constant, but a variable has one address.
        self.instructions
            .retain(|it| !variables.iter().any(|v| *it == [DECORATE, v.id, IS_CONSTANT]));
        self.instructions.insert(0, vec![CAPABILITY, INT64]);
        let (void, word) = (self.declare(TYPE_VOID, &[]), self.declare(TYPE_INT, &[64, 0]));
        let pointer = self.declare(TYPE_POINTER, &[CROSS_WORKGROUP, word]);
        let signature = self.declare(TYPE_FUNCTION, &[void, pointer]);
        let one = self.emit(CONSTANT, word, &[1, 0]);

        let function = self.emit(FUNCTION, void, &[0, signature]);
        let mut out = self.emit(FUNCTION_PARAMETER, pointer, &[]);
        let label = self.fresh_id();
        self.instructions.push(vec![LABEL, label]);
        for variable in &variables {
            let end = self.emit(PTR_ACCESS_CHAIN, variable.pointer_type, &[variable.id, one]);
            for place in [variable.id, end] {
                let address = self.emit(CONVERT_PTR_TO_U, word, &[place]);
                self.instructions.push(vec![STORE, out, address]);
                out = self.emit(PTR_ACCESS_CHAIN, pointer, &[out, one]);
            }
        }
        self.instructions.extend([vec![RETURN], vec![FUNCTION_END]]);

        let mut entry =
            [vec![ENTRY_POINT, KERNEL, function], words(LOCATOR.to_bytes_with_nul()).unwrap()]
                .concat();
        entry.extend(variables.iter().map(|it| it.id));
        self.instructions.insert(self.position(MEMORY_MODEL) + 1, entry);
        self
    }
}
