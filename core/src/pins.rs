//! Tracks page-locked (pinned) host memory.
//!
//! A *pin* is a byte range that a user asked to pin, with a reference count. A *run* is a range of
//! whole pages that one driver call locked.
//!
//! A pin needs up to three runs: a partly covered first page, the whole pages, and a partly covered
//! last page. Two arrays that meet in the middle of a page share the run for that page. When one of
//! them is unpinned, only that page stays locked for the other.
//!
//! The executor's `pin` and `unpin` use this map. [`Pins`] also works alone. It never calls the
//! driver, but says which pages to lock and unlock:
//!
//! ```
//! use outboard_core::Span;
//! use outboard_core::pins::{Pinning, Pins};
//! use outboard_core::storage::Compact;
//!
//! let mut pins = Pins::<Compact<0, 4>>::new();
//! let buffer = Span::new(0x2000_1000, 0x2000).unwrap();
//!
//! pins.acquire(buffer, None)?;
//! let device = loop {
//!     match pins.next_step(buffer.start(), 4096)? {
//!         // Lock `pages` here. This device sees them 0x4000_0000 higher than the host does.
//!         Pinning::Lock(pages) => pins.locked(pages, pages.start() + 0x4000_0000)?,
//!         Pinning::Done(device) => break device,
//!     }
//! };
//! assert_eq!((device, pins.references(0x2000_2000)), (0x6000_1000, 1));
//!
//! while let Some(pages) = pins.release(buffer.start())? {
//!     // Unlock `pages` here.
//!     pins.unlocked(buffer.start(), pages);
//! }
//! assert_eq!(pins.counts(), (0, 0));
//! # Ok::<(), outboard_core::Error>(())
//! ```

use crate::driver::Locked;
use crate::lists::{Id, Storage};
use crate::ranges::{RangeMap, RareRanges, Rejected, Span};
use crate::{Error, Result};

/// A pin or a run. They share one type so that firmware contains the range map's code only once.
struct Entry {
    /// For a pin, its reference count. For a run, the number of pins that use it.
    count: u32,
    /// The device address minus the host address, wrapping. A pin has one only if it is *foreign*:
    /// someone else locked the memory, and is the one to unlock it.
    offset: Option<u64>,
    /// A pin's runs. Some are missing while it is being made, and after a release that failed half
    /// way.
    runs: [Id; 3],
}

/// What to do next for a pin that is being made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pinning {
    /// Lock these pages and report with [`Pins::locked`].
    Lock(Span),
    /// It is complete, and the device sees it at this address.
    Done(u64),
}

/// The pinned ranges of one device.
///
/// Locking pages is slow, so a change is split into steps with the driver calls between them. The
/// caller must let one change finish before it starts the next. In fixed storage there is room for
/// `FEW` pins and `FEW` runs.
pub struct Pins<S: Storage> {
    pins: RareRanges<Entry, S>,
    runs: RareRanges<Entry, S>,
}

/// The bounds of the first partial page, the whole pages and the last partial page; any may be
/// empty.
fn page_edges(span: Span, page: u64) -> Option<[u64; 4]> {
    let mask = page - 1;
    let (low, high) = (span.start() & !mask, span.end().checked_add(mask)? & !mask);
    let body = (span.start() + mask) & !mask;
    Some([low, body, body.max(span.end() & !mask), high])
}

#[inline(never)]
fn add<S: Storage>(
    map: &mut RareRanges<Entry, S>,
    span: Span,
    count: u32,
    offset: Option<u64>,
) -> core::result::Result<(), Rejected> {
    map.insert(span, Entry { count, offset, runs: [Id::NONE; 3] }).map(drop)
}

impl<S: Storage> Default for Pins<S> {
    fn default() -> Self {
        Self::new()
    }
}

impl<S: Storage> Pins<S> {
    /// Nothing pinned. In fixed storage it is all zeros.
    pub const fn new() -> Self {
        Self { pins: RangeMap::new(), runs: RangeMap::new() }
    }

    /// How many pins and locked runs there are.
    pub fn counts(&self) -> (usize, usize) {
        (self.pins.len(), self.runs.len())
    }

    /// The references to the pin that holds `address`.
    pub fn references(&self, address: u64) -> u32 {
        self.pins.at(address).map_or(0, |(_, pin)| pin.value.count)
    }

    /// Takes a reference to `span`, making a pin if none contains it. `locked` is the driver's
    /// current answer for the first byte of `span`.
    ///
    /// Continue with [`Pins::next_step`]. If that fails, release the reference.
    pub fn acquire(&mut self, span: Span, locked: Option<Locked>) -> Result<()> {
        if span.is_empty() {
            return Err(Error::BadSize(0));
        }
        let foreign = locked.filter(|_| self.runs.at(span.start()).is_none());
        let foreign = foreign
            .and_then(|at| Some((Span::new(at.host, at.len)?, at.device.wrapping_sub(at.host))));
        let (whole, offset) = foreign.map_or((span, None), |(whole, offset)| (whole, Some(offset)));
        if !whole.covers(span) {
            return Err(Error::PinOverlap { range: span, pinned: whole });
        }
        // The owner of foreign memory can unlock it without our knowing. Forget any foreign pin
        // that contradicts the driver's current answer.
        let mut known =
            if offset.is_some() { whole } else { Span::between(span.start(), span.start() + 1) };
        while let Some((id, pin)) = self.pins.first_in(known) {
            known = Span::between(pin.span.end(), known.end());
            if pin.value.offset.is_some() && (pin.span, pin.value.offset) != (whole, offset) {
                self.pins.remove(id);
            }
        }
        if let Some((id, _)) = self.pins.at(span.start()).filter(|(_, pin)| pin.span.covers(span)) {
            let pin = self.pins.value_mut(id).ok_or(Error::Full)?;
            pin.count = pin.count.checked_add(1).ok_or(Error::Full)?;
            return Ok(());
        }
        add::<S>(&mut self.pins, whole, 1, offset).map_err(|rejected| match rejected {
            Rejected::Overlaps(pinned) => Error::PinOverlap { range: span, pinned },
            Rejected::Full | Rejected::Empty => Error::Full,
        })
    }

    /// Makes the pin that contains `address` a user of each run that it needs. If one of those runs
    /// does not exist yet, returns the pages to lock. `page` is the unit of locking, a power of
    /// two that is the same in every call.
    #[inline(never)]
    pub fn next_step(&mut self, address: u64, page: u64) -> Result<Pinning> {
        let (id, pin) = self.pins.at(address).ok_or(Error::NotPinned(address))?;
        if !page.is_power_of_two() {
            return Err(Error::BadAlignment(page));
        }
        let edges = page_edges(pin.span, page).ok_or(Error::BadSize(pin.span.len()))?;
        let pin = self.pins.value_mut(id).ok_or(Error::Full)?;
        if let Some(offset) = pin.offset {
            return Ok(Pinning::Done(address.wrapping_add(offset)));
        }
        let mut offset = None;
        for (held, &[start, end]) in pin.runs.iter_mut().zip(edges.array_windows()) {
            if start == end {
                continue;
            }
            let Some((id, _)) = self.runs.at(start) else {
                return Ok(Pinning::Lock(Span::between(start, end)));
            };
            let run = self.runs.value_mut(id).ok_or(Error::Full)?;
            run.count += u32::from(core::mem::replace(held, id) != id);
            offset = offset.or(run.offset);
            if offset != run.offset {
                return Err(Error::Unsupported("pinning a range that is not made of whole pages"));
            }
        }
        Ok(Pinning::Done(address.wrapping_add(offset.unwrap_or(0))))
    }

    /// Notes pages that the driver has locked. After an error, unlock them.
    pub fn locked(&mut self, pages: Span, device: u64) -> Result<()> {
        add::<S>(&mut self.runs, pages, 0, Some(device.wrapping_sub(pages.start())))
            .or(Err(Error::Full))
    }

    /// Drops a reference to the pin that contains `address`. If pages must be unlocked first, it
    /// returns them instead: unlock them, report that with [`Pins::unlocked`], and call this again.
    pub fn release(&mut self, address: u64) -> Result<Option<Span>> {
        let (id, _) = self.pins.at(address).ok_or(Error::NotPinned(address))?;
        let pin = self.pins.value_mut(id).ok_or(Error::Full)?;
        if pin.count > 1 {
            pin.count -= 1;
            return Ok(None);
        }
        let mut runs = pin.runs.iter().filter_map(|&run| self.runs.get(run));
        if let Some(run) = runs.find(|run| run.value.count == 1) {
            return Ok(Some(run.span));
        }
        for &run in &pin.runs {
            if let Some(run) = self.runs.value_mut(run) {
                run.count -= 1;
            }
        }
        self.pins.remove(id);
        Ok(None)
    }

    /// Notes that the pages which [`Pins::release`] named for `address` are unlocked.
    pub fn unlocked(&mut self, address: u64, pages: Span) {
        let (Some((pin, _)), Some((run, _))) = (self.pins.at(address), self.runs.at(pages.start()))
        else {
            return;
        };
        self.runs.remove(run);
        if let Some(pin) = self.pins.value_mut(pin) {
            pin.runs.iter_mut().filter(|held| **held == run).for_each(|held| *held = Id::NONE);
        }
    }

    /// For teardown: forgets every pin, and removes one run for the caller to unlock.
    pub fn take_any(&mut self) -> Option<Span> {
        self.pins.clear();
        let (id, _) = self.runs.at_or_above(0)?;
        self.runs.remove(id).map(|run| run.span)
    }
}
