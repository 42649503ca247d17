//! What each function of the header does. `entry` exports them under their C names.
//!
//! Most take the session and then the C arguments, check those, and act on the objects.

pub(super) mod contexts;
pub(super) mod devices;
pub(super) mod events;
pub(super) mod info;
pub(super) mod launch;
pub(super) mod listed_arguments;
pub(super) mod memory;
pub(super) mod programs;
pub(super) mod properties;
pub(super) mod queues;
pub(super) mod transfers;
