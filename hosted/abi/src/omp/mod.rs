//! The interface of LLVM's libomptarget, as clang 18 to 23 and flang call it.
//!
//! From the bottom up:
//!
//! | Files | Job |
//! |---|---|
//! | `ffi`, `source`, `arguments`, `libomp` | What the compiler passes, and what we ask of the host's runtime |
//! | `library`, `kernel`, `target` | Registered images, their kernels, and devices with OpenMP numbers |
//! | `program`, `pgo`, `loading` | One image on one device, and keeping all of them loaded |
//! | `diagnostics`, `tool`, `record` | Those who observe a device: `LIBOMPTARGET_INFO`, OMPT, and LLVM's recorder |
//! | `devices` | Finds and numbers the devices, and gives a construct the one that it names |
//! | `running`, `nowait`, `strided` | The steps of a region, and of a strided update |
//! | `deferred_waits`, `chains` | Constructs that run behind others without a wait in between |
//! | The rest | The exported functions, by topic |

mod arguments;
mod chains;
mod constructs;
mod deferred_waits;
mod devices;
mod diagnostics;
mod ffi;
mod host_sections;
mod interop;
mod interop_properties;
mod kernel;
mod kernel_language;
mod launch_environment;
mod legacy;
mod libomp;
mod library;
mod loading;
mod memory;
mod nowait;
mod pgo;
mod program;
mod queries;
mod record;
mod region;
mod registration;
mod replay;
mod running;
mod source;
mod strided;
mod target;
mod tool;
mod transfers;
