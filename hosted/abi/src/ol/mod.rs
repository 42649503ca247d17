//! The interface of LLVM's liboffload, `OffloadAPI.h`, in each release that is served.
//!
//! | Files, lowest layer first | What they hold |
//! |---|---|
//! | `error`, `handles`, `ffi`, `site` | The header's errors, handles, structures and source locations |
//! | `releases` | The table of what differs by release |
//! | `own_names`, `caller` | Which release the program was built for |
//! | `devices`, `program`, `queue`, `event` | The objects that handles name |
//! | `live_queues`, `registrations` | Lists of unfinished queues and of registered host memory |
//! | `session` | The owner of all these, from `olInit` to `olShutDown` |
//! | `functions` | What each function of the header does |
//! | `call`, `forms`, `entry` | The wrapper around every call, and the exported symbols |

#[macro_use]
mod forms;

mod call;
mod caller;
mod devices;
mod entry;
mod error;
mod event;
mod ffi;
mod functions;
mod handles;
mod live_queues;
mod own_names;
mod program;
mod queue;
mod registrations;
mod releases;
mod session;
mod site;
