//! The recorded memory in one file, which is read from there piece by piece.

use super::format::{PIECE, Region, Result, ensure};
use super::frames::{Fields, Frame, Refusal};
use std::fs::File;
use std::os::unix::fs::FileExt;

/// Where the body of a piece is in its file.
#[derive(Clone, Copy)]
pub(super) struct Stored {
    /// The number of its region, and its number in that.
    pub(super) key: [u32; 2],
    pub(super) at: u64,
    pub(super) checksum: u32,
}

/// The pieces of memory in one file, which stay there until they are wanted.
pub struct Pieces {
    pub(super) file: File,
    pub(super) stored: Vec<Stored>,
}

impl Pieces {
    pub(super) fn note(&mut self, frame: &Frame<'_>, regions: &[Region]) -> Result<()> {
        let mut fields = Fields(frame.body);
        let key = [fields.u32()?, fields.u32()?];
        let left = regions
            .get(key[0] as usize)
            .and_then(|region| region.span.len().checked_sub(u64::from(key[1]) * PIECE as u64));
        let len = left.filter(|&left| left != 0).map(|left| left.min(PIECE as u64));
        ensure(len == Some(fields.0.len() as u64), "a piece does not fit its region")?;
        ensure(
            self.stored.last().is_none_or(|last| last.key < key),
            "the pieces are out of order",
        )?;
        self.stored.push(Stored { key, at: frame.body_at, checksum: frame.checksum });
        Ok(())
    }

    /// Whether any piece of this region is here.
    pub fn has_any_of(&self, region: usize) -> bool {
        let first = self.stored.partition_point(|piece| (piece.key[0] as usize) < region);
        self.stored.get(first).is_some_and(|piece| piece.key[0] as usize == region)
    }

    /// Reads the piece that starts at `offset` of a region, and returns whether it is here.
    pub fn read(&self, region: usize, offset: u64, into: &mut [u8]) -> Result<bool> {
        let key = [region as u32, (offset / PIECE as u64) as u32];
        let Ok(found) = self.stored.binary_search_by_key(&key, |piece| piece.key) else {
            return Ok(false);
        };
        let Stored { at, checksum, .. } = self.stored[found];
        self.file.read_exact_at(into, at + size_of_val(&key) as u64)?;
        // Checked again, since the file may have changed after it was opened.
        let mut hasher = crc32fast::Hasher::new();
        hasher.update(key.map(u32::to_le_bytes).as_flattened());
        hasher.update(into);
        if hasher.finalize() == checksum { Ok(true) } else { Err(Refusal::Damaged(at)) }
    }
}
