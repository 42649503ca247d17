//! The interface of LLVM 22's liboffload, `OffloadAPI.h`.
//!
//! Only `entry` and `ffi` know that version's signatures and numbers. Later versions change them.
//!
//! | Files, lowest layer first | What they hold |
//! |---|---|
//! | `error`, `handles`, `ffi`, `site` | The header's errors, handles, structures and source locations |
//! | `devices`, `program`, `queue`, `event` | The objects that handles name |
//! | `live_queues`, `registrations` | Lists of unfinished queues and of registered host memory |
//! | `session` | The owner of all these, from `olInit` to `olShutDown` |
//! | `functions` | What each function of the header does |
//! | `call`, `entry` | The wrapper around every call, and the exported symbols |

mod call;
mod devices;
mod entry;
mod error;
mod event;
mod ffi;
mod functions;
mod handles;
mod live_queues;
mod program;
mod queue;
mod registrations;
mod session;
mod site;
