//! Segregated free lists, as in TLSF.
//!
//! Free segments are binned by size, with four bins for each power of two. A bitmap of the
//! non-empty bins finds the next larger segment in constant time.

use super::kinds::{BINNED, BlockKind};
use super::records::{Link, Records};
use super::segments::{Need, Segment, State};
use crate::lists::List;
use core::hint::select_unpredictable;
use core::ops::DerefMut;

const BINS: usize = 64;
/// How many segments a thorough search looks at before it lets the heap grow.
const SEARCH_LIMIT: usize = 256;

#[derive(Clone, Copy)]
pub(super) struct Bins {
    filled: u64,
    /// The log2 of the smallest size that the bins tell apart. They span 17 doublings from there.
    unit_shift: u32,
    heads: [Link; BINS],
}

impl Bins {
    pub(super) const EMPTY: Self = Self { filled: 0, unit_shift: 0, heads: [Link::NONE; BINS] };

    /// Makes the bins of each kind start from 256 bytes for shared blocks, and from 128 KiB for
    /// large ones.
    pub(super) fn set_units(all: &mut [Self; BINNED]) {
        for (kind, bins) in (0..BINNED as u8).map(BlockKind).zip(all) {
            bins.unit_shift = if kind < BlockKind::LARGE { 8 } else { 17 };
        }
    }

    pub(super) fn clear(&mut self) {
        (self.filled, self.heads) = (0, [Link::NONE; BINS]);
    }

    #[inline]
    fn bin_of(&self, size: u64) -> u8 {
        let units = (size >> (self.unit_shift % 64)).min((1 << 17) - 1) as u32;
        let shift = (units | 4).ilog2() - 2;
        ((units >> shift) + 4 * shift) as u8
    }

    /// Marks a segment as free, and lists it.
    #[inline]
    pub(super) fn add<L>(&mut self, segments: &mut Records<L>, link: Link) -> Option<()>
    where
        L: List<Segment> + DerefMut<Target = [Segment]>,
    {
        let segment = segments.get_mut(link)?;
        let bin = self.bin_of(segment.size);
        let next = core::mem::replace(&mut self.heads[usize::from(bin) % BINS], link);
        self.filled |= 1 << (usize::from(bin) % BINS);
        (segment.state, segment.bin) = (State::Free, bin);
        (segment.previous, segment.next) = (Link::NONE, next);
        segments.get_mut(next)?.previous = link;
        Some(())
    }

    #[inline]
    pub(super) fn remove<L>(&mut self, segments: &mut Records<L>, link: Link) -> Option<()>
    where
        L: List<Segment> + DerefMut<Target = [Segment]>,
    {
        let &Segment { previous, next, bin, .. } = segments.get(link)?;
        segments.get_mut(previous)?.next = next;
        segments.get_mut(next)?.previous = previous;
        let head = &mut self.heads[usize::from(bin) % BINS];
        *head = select_unpredictable(*head == link, next, *head);
        self.filled ^= u64::from(*head == Link::NONE) << (usize::from(bin) % BINS);
        Some(())
    }

    /// The first segment of the first bin from `bin` on that has any.
    #[inline]
    fn first_from(&self, bin: u32) -> Link {
        let later = self.filled.unbounded_shr(bin);
        let head = self.heads.get((bin + later.trailing_zeros()) as usize);
        head.copied().unwrap_or(Link::NONE)
    }

    /// The segment to try first. The bin for the request's own size comes first, so that a segment
    /// that was just freed serves the same size again.
    #[inline]
    pub(super) fn likely<L>(&self, segments: &Records<L>, need: &Need) -> Option<Link>
    where
        L: List<Segment> + DerefMut<Target = [Segment]>,
    {
        let bin = self.bin_of(need.size);
        let is_short = segments.get(self.heads[usize::from(bin) % BINS])?.size < need.size;
        Some(self.first_from(u32::from(bin) + u32::from(is_short)))
    }

    /// A free segment that `need` fits in: the first, from its own bin upwards.
    pub(super) fn search<L>(&self, segments: &Records<L>, need: &Need) -> Option<Link>
    where
        L: List<Segment> + DerefMut<Target = [Segment]>,
    {
        let mut link = self.first_from(self.bin_of(need.size).into());
        // Any segment from here on fits, however it is aligned.
        let ample = self.first_from(u32::from(self.bin_of(need.size + need.align)) + 1);
        for _ in 0..if ample == Link::NONE { SEARCH_LIMIT } else { 4 } {
            let segment = segments.get(link).filter(|_| link != Link::NONE)?;
            if segment.padding_for(need).is_some() {
                return Some(link);
            }
            link = match segment.next {
                Link::NONE => self.first_from(u32::from(segment.bin) + 1),
                next => next,
            };
        }
        Some(ample).filter(|&ample| ample != Link::NONE)
    }

    /// Best fit: the smallest free segment of at most `most` bytes that `need` fits in.
    #[cfg(feature = "alloc")]
    #[inline]
    pub(super) fn best_fit<L>(&self, segments: &Records<L>, need: &Need, most: u64) -> Option<Link>
    where
        L: List<Segment> + DerefMut<Target = [Segment]>,
    {
        let (mut best, mut most) = (None, most);
        for bin in self.bin_of(need.size)..=self.bin_of(most) {
            let mut link = self.heads[usize::from(bin) % BINS];
            for _ in 0..SEARCH_LIMIT {
                if link == Link::NONE {
                    break;
                }
                let segment = segments.get(link)?;
                if segment.size <= most && segment.padding_for(need).is_some() {
                    if segment.size == need.size {
                        return Some(link);
                    }
                    (best, most) = (Some(link), segment.size - 1);
                }
                link = segment.next;
            }
            if best.is_some() {
                break;
            }
        }
        best
    }
}
