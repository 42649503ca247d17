//! What the two front ends with handles share: [liboffload's](crate::ol) and [our own](crate::c).
//!
//! | Files, lowest layer first | What they hold |
//! |---|---|
//! | `error`, `handles` | Errors, and the tables that turn a handle into an object |
//! | `arguments`, `memory` | A kernel's arguments, and the heap that an address is in |
//! | `program`, `queue`, `event` | The objects that handles name |
//! | `live_queues` | A front end's unfinished queues, and the frees that wait for them |

pub(crate) mod arguments;
pub(crate) mod error;
pub(crate) mod event;
pub(crate) mod handles;
pub(crate) mod live_queues;
pub(crate) mod memory;
pub(crate) mod program;
pub(crate) mod queue;
