//! proptest strategies for sizes, requests and settings. Each shrinks towards the plainest value.

use crate::heap::{Owner, Pool, PoolSettings, Request};
use proptest::prelude::*;
use proptest::sample::select;

/// Sizes from 1 to `largest`, in which each doubling is as likely as any other. Half of them are a
/// power of two or just above one, where size classes meet.
pub fn sizes(largest: u64) -> BoxedStrategy<u64> {
    (0..=largest.max(1).ilog2(), 0..1024u64)
        .prop_map(move |(bits, more)| {
            let above = match more {
                0..384 => 0,
                384..512 => 1,
                _ => ((u128::from(more - 512) << bits) / 512) as u64,
            };
            ((1 << bits) + above).min(largest.max(1))
        })
        .boxed()
}

/// A change to a request. A request that differs from an earlier one in only one way is the most
/// likely to be given memory that does not suit it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Change {
    /// None.
    Nothing,
    /// This alignment.
    Align(u64),
    /// This pool.
    Pool(Pool),
    /// This many bytes more or fewer.
    Size(i64),
    /// The runtime owns it.
    ForRuntime,
    /// It gets a block of its own.
    InOwnBlock,
}

impl Change {
    /// The request after the change.
    pub fn apply(self, request: Request) -> Request {
        match self {
            Self::Nothing => request,
            Self::Align(align) => request.aligned(align),
            Self::Pool(pool) => Request { pool, ..request },
            Self::Size(by) => {
                Request { size: request.size.saturating_add_signed(by).max(1), ..request }
            }
            Self::ForRuntime => Request { owner: Owner::Runtime, ..request },
            Self::InOwnBlock => request.in_own_block(),
        }
    }
}

/// Changes that keep a request valid, within these pools and with alignments up to `largest`.
pub fn changes(pools: &[Pool], largest: u64) -> BoxedStrategy<Change> {
    prop_oneof![
        10 => Just(Change::Nothing),
        5 => (0..=largest.max(1).ilog2()).prop_map(|bits| Change::Align(1 << bits)),
        4 => select(pools.to_vec()).prop_map(Change::Pool),
        2 => select(&[1, -1, 256, -256][..]).prop_map(Change::Size),
        2 => Just(Change::ForRuntime),
        1 => Just(Change::InOwnBlock),
    ]
    .boxed()
}

/// Valid requests of about `largest` bytes at most. Most are for the first of the pools.
pub fn requests(pools: &[Pool], largest: u64) -> BoxedStrategy<Request> {
    let first = *pools.first().expect("there must be a pool");
    (sizes(largest), changes(pools, largest))
        .prop_map(move |(size, change)| change.apply(Request::new(first, size)))
        .boxed()
}

/// A new value for one of the settings that may change while a pool is in use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Setting {
    /// [`PoolSettings::cache_cap`].
    CacheCap(u64),
    /// [`PoolSettings::block_capacity`].
    BlockCapacity(u64),
    /// [`PoolSettings::largest_pooled`].
    LargestPooled(u64),
}

impl Setting {
    /// Makes the change.
    pub fn apply(self, settings: &mut PoolSettings) {
        match self {
            Self::CacheCap(bytes) => settings.cache_cap = bytes,
            Self::BlockCapacity(bytes) => settings.block_capacity = bytes,
            Self::LargestPooled(bytes) => settings.largest_pooled = bytes,
        }
    }
}

/// Settings that make a difference to requests of up to `largest` bytes.
pub fn settings(largest: u64) -> BoxedStrategy<Setting> {
    let few = largest.saturating_mul(4);
    prop_oneof![
        3 => select([u64::MAX, few, largest, largest / 4, 0].to_vec()).prop_map(Setting::CacheCap),
        2 => select([few, largest, largest / 8, 5000, 0].to_vec()).prop_map(Setting::BlockCapacity),
        1 => select([u64::MAX, largest / 4, 0].to_vec()).prop_map(Setting::LargestPooled),
    ]
    .boxed()
}

/// What a step calls an allocation. Several can have one name.
///
/// A step that says "the third allocation" would change its meaning when shrinking removes an
/// earlier step. A name does not.
pub type Name = u8;

/// A few names.
pub fn names() -> BoxedStrategy<Name> {
    (0..12u8).boxed()
}

/// `wanted` if that name is in use, or else the next one that is, so that few steps do nothing.
pub fn nearest(wanted: Name, in_use: impl Iterator<Item = Name>) -> Option<Name> {
    in_use.min_by_key(|name| name.wrapping_sub(wanted))
}
