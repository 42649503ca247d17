//! What the frames of a recording say. `docs/recording.md` specifies it, and it is a promise: a
//! file of version 1 must open in every release.

use super::frames::{Body, Fields, Refusal, within};
use outboard_core::Span;
use std::ffi::CString;

/// The file that holds the launch and the memory before it.
pub const INPUT: &str = "input";
/// The file that holds what the kernel changed.
pub const OUTPUT: &str = "output";
/// Memory is stored in pieces of this size, counted from the start of its region.
pub const PIECE: usize = 64 << 10;

/// The variables by which the host's OpenMP runtime shares out a kernel of the CPU device.
pub(super) const HOST_SETTINGS: [&str; 7] = [
    "OMP_NUM_TEAMS",
    "OMP_TEAMS_THREAD_LIMIT",
    "OMP_NUM_THREADS",
    "OMP_THREAD_LIMIT",
    "OMP_SCHEDULE",
    "OMP_STACKSIZE",
    "KMP_TEAMS_THREAD_LIMIT",
];

pub(super) mod kind {
    pub const LAUNCH: u32 = 1;
    pub const IMAGE: u32 = 2;
    pub const REGION: u32 = 3;
    pub const PIECE: u32 = 4;
    pub const LINKS: u32 = 5;
    pub const LABEL: u32 = 6;
    pub const NOTE: u32 = 7;
    pub const ANSWER: u32 = 8;
    pub const LIBRARY: u32 = 9;
    pub const SETTING: u32 = 10;
}

const MOST_REGIONS: u64 = 1 << 24;
const MOST_MEMORY: u64 = 1 << 40;

pub(super) fn longest_body(of: u32) -> u64 {
    if of == kind::IMAGE { 1 << 30 } else { 1 << 20 }
}

pub(super) type Result<T> = core::result::Result<T, Refusal>;

pub(super) fn ensure(holds: bool, otherwise: &'static str) -> Result<()> {
    if holds { Ok(()) } else { Err(Refusal::Malformed(otherwise)) }
}

pub(super) fn span(address: u64, len: u64) -> Result<Span> {
    let span =
        Span::new(address, len).filter(|span| address != 0 && len != 0 && span.end() <= 1 << 63);
    span.ok_or(Refusal::Malformed("a range of addresses is impossible"))
}

/// One launch of a kernel, without its image and memory.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Subject {
    /// The driver, as `outboard info` names it.
    pub platform: String,
    /// The device's architecture.
    pub architecture: String,
    /// The device's product name.
    pub device: String,
    /// The kernel's name in the image.
    pub symbol: CString,
    /// Its name for people.
    pub name: String,
    /// Which of the kernel's launches it was, from 1.
    pub number: u64,
    /// Blocks, by dimension.
    pub grid: [u32; 3],
    /// Threads of a block, by dimension.
    pub block: [u32; 3],
    /// Dynamic shared memory of a block.
    pub shared_bytes: u32,
    /// Each thread's stack, or 0 for the driver's default.
    pub stack_bytes: u64,
    /// The heap behind `malloc` in kernels, or 0 for the driver's default.
    pub heap_bytes: u64,
    /// Where the image was, if it is loaded in one piece.
    pub extent: Option<Span>,
    /// The arguments are a C structure, and not one word each.
    pub packed: bool,
    /// Their bytes.
    pub arguments: Vec<u8>,
}

impl Subject {
    pub(super) fn encode(&self) -> Body {
        let [start, len] = self.extent.map_or([0; 2], |span| [span.start(), span.len()]);
        Body::default()
            .u64s(&[self.number, self.stack_bytes, self.heap_bytes, start, len])
            .u32s(&self.grid)
            .u32s(&self.block)
            .u32s(&[self.shared_bytes, self.packed.into()])
            .counted(&self.platform)
            .counted(&self.architecture)
            .counted(&self.device)
            .counted(self.symbol.as_bytes())
            .counted(&self.name)
            .counted(&self.arguments)
    }

    pub(super) fn decode(fields: &mut Fields<'_>) -> Result<Self> {
        let subject = Self {
            number: fields.u64()?,
            stack_bytes: fields.u64()?,
            heap_bytes: fields.u64()?,
            extent: match (fields.u64()?, fields.u64()?) {
                (0, 0) => None,
                (start, len) => Some(span(start, len)?),
            },
            grid: [fields.u32()?, fields.u32()?, fields.u32()?],
            block: [fields.u32()?, fields.u32()?, fields.u32()?],
            shared_bytes: fields.u32()?,
            packed: fields.u32()? != 0,
            platform: fields.text()?,
            architecture: fields.text()?,
            device: fields.text()?,
            symbol: fields.c_string()?,
            name: fields.text()?,
            arguments: fields.counted()?.to_vec(),
        };
        ensure(
            subject.packed || subject.arguments.len().is_multiple_of(8),
            "an argument is not a whole word",
        )?;
        Ok(subject)
    }
}

/// What a region of memory was.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sort {
    /// An allocation of device memory.
    Device = 0,
    /// An allocation of pinned host memory.
    Host = 1,
    /// An allocation of shared memory.
    Shared = 2,
    /// An allocation that the program got from the driver itself.
    Foreign = 3,
    /// The runtime's working memory for this launch. What the kernel leaves in it means nothing.
    Scratch = 4,
    /// A variable of the image, whose address the loader chooses.
    Variable = 5,
}

impl Sort {
    const ALL: [Self; 6] =
        [Self::Device, Self::Host, Self::Shared, Self::Foreign, Self::Scratch, Self::Variable];
}

/// A range of recorded memory. Those of one recording are disjoint.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Region {
    /// Where it was.
    pub span: Span,
    /// What it was.
    pub sort: Sort,
    /// A variable's symbol; empty for anything else.
    pub name: String,
}

impl Region {
    /// How many of its bytes are recorded. Scratch memory can be gigabytes of stacks, and only its
    /// start ever holds anything when a kernel starts.
    pub fn recorded_len(&self) -> u64 {
        self.span.len().min(if self.sort == Sort::Scratch { PIECE as u64 } else { u64::MAX })
    }

    pub(super) fn decode(fields: &mut Fields<'_>) -> Result<Self> {
        let span = span(fields.u64()?, fields.u64()?)?;
        let sort = Sort::ALL.get(fields.u32()? as usize);
        let sort = *sort.ok_or(Refusal::Malformed("a region is of an unknown sort"))?;
        Ok(Self { span, sort, name: fields.text()? })
    }
}

/// A word of a variable that the loader may have made, as it was just after loading.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Link {
    /// Where the word was.
    pub address: u64,
    /// What it held.
    pub value: u64,
}

/// The program's name for some memory.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Label {
    /// Where it was on the device.
    pub span: Span,
    /// As in the map clause.
    pub name: String,
}

/// Counts regions against the limits.
#[derive(Default)]
pub(super) struct Tally {
    regions: u64,
    bytes: u64,
}

impl Tally {
    pub(super) fn add(&mut self, region: &Region) -> Result<()> {
        self.regions += 1;
        self.bytes += region.span.len();
        within("regions of memory", self.regions, MOST_REGIONS)?;
        within("bytes of memory", self.bytes, MOST_MEMORY)
    }
}
