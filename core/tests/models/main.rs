//! Seeded random operations on each structure, beside a naive model, in fixed and growable storage.

mod adversaries;
mod card;
mod heap;
mod heap_cases;
mod heap_sharing;
mod lifecycle;
mod pins;
mod queues;
mod seeds;
