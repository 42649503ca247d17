//! The interface of LLVM's liboffload, `OffloadAPI.h`, in each release that is served.
//!
//! | Files, lowest layer first | What they hold |
//! |---|---|
//! | `error`, `ffi`, `site` | The header's errors, structures and source locations |
//! | `releases` | The table of what differs by release |
//! | `own_names`, `caller` | Which release the program was built for |
//! | `devices`, `registrations` | The devices that are listed, and the registered host memory |
//! | `session` | The owner of these and of the [objects](crate::objects), from `olInit` to `olShutDown` |
//! | `functions` | What each function of the header does |
//! | `call`, `forms`, `entry` | The wrapper around every call, and the exported symbols |

#[macro_use]
mod forms;

mod call;
mod caller;
mod devices;
mod entry;
mod error;
mod ffi;
mod functions;
mod own_names;
mod registrations;
mod releases;
mod session;
mod site;
