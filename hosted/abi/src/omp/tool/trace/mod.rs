//! OMPT's device tracing: records of constructs, copies and kernels, in buffers that the tool lends.
//!
//! | Module | Job |
//! |---|---|
//! | `entry` | The functions that the tool looks up |
//! | `control` | Flushes and stops a trace, and ends it with its device |
//! | `loose` | Collects the operations that belong to no construct |
//! | `batch` | Collects one construct's records, and times them on the device |
//! | `buffers` | Asks for buffers, fills them and hands them back |
//! | `state` | What the tool has asked for on each device |
//! | `record` | The records' layouts and their clock |

mod batch;
mod buffers;
mod control;
mod entry;
pub(super) mod loose;
mod record;
mod state;

pub(super) use batch::{Batch, Subject};
pub(super) use control::close;
pub(super) use entry::lookup;
pub(super) use record::DataOperation;
pub(super) use state::{is_in_use, is_running, open};
