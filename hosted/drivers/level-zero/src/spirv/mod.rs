//! The little that the driver has to know of SPIR-V.

mod exports;
mod signatures;

pub(crate) use exports::with_variables_exported;
pub(crate) use signatures::{Layout, Parameter, Signatures, signatures};

const MAGIC: u32 = 0x0723_0203;
const HEADER_WORDS: usize = 5;
const DECORATE: u32 = 71;

pub(crate) fn is_spirv(image: &[u8]) -> bool {
    image.starts_with(&MAGIC.to_le_bytes())
}

fn words(module: &[u8]) -> Vec<u32> {
    module.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word)).collect()
}

/// Opcodes and operands, as far as the module is well formed. The compiler reports the rest.
fn instructions(words: &[u32]) -> impl Iterator<Item = (u32, &[u32])> {
    let mut rest = words.get(HEADER_WORDS..).unwrap_or_default();
    std::iter::from_fn(move || {
        let (instruction, later) = rest.split_at_checked(*rest.first()? as usize >> 16)?;
        rest = later;
        instruction.split_first().map(|(first, operands)| (first & 0xFFFF, operands))
    })
}

fn encode(opcode: u32, operands: &[u32]) -> impl Iterator<Item = u32> + use<> {
    [&[(operands.len() as u32 + 1) << 16 | opcode], operands].concat().into_iter()
}

fn text(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).take_while(|&byte| byte != 0).collect()
}

#[cfg(test)]
fn assemble<'a>(instructions: impl IntoIterator<Item = (u32, &'a [u32])>) -> Vec<u8> {
    let body = instructions.into_iter().flat_map(|(opcode, operands)| encode(opcode, operands));
    [MAGIC, 0x10000, 0, 100, 0].into_iter().chain(body).flat_map(u32::to_le_bytes).collect()
}
