//! Seeded random operations on each structure, beside a naive model, in fixed and growable storage.

mod heap;
mod heap_cases;
mod lifecycle;
mod pins;
mod queues;
mod seeds;
