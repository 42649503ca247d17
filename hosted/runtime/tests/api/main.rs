//! The safe interface, as a user sees it. Most tests run on the CPU device, and again on an NVIDIA
//! GPU with `--include-ignored`.
#![allow(clippy::undocumented_unsafe_blocks, reason = "the kernels are those of `rig`")]

/// Makes a test for each device of every function, which takes a `&Rig`.
macro_rules! on_each_device {
    ($($name:ident),* $(,)?) => {
        mod cpu {
            $(#[test]
            fn $name() -> outboard::Result<()> {
                let _alone = crate::rig::alone();
                super::$name(&crate::rig::Rig::new("cpu")?)
            })*
        }

        mod cuda {
            $(#[test]
            #[ignore = "needs an NVIDIA GPU"]
            fn $name() -> outboard::Result<()> {
                let _alone = crate::rig::alone();
                super::$name(&crate::rig::Rig::new("cuda")?)
            })*
        }
    };
}

mod buffers;
mod copies;
mod events;
mod failures;
mod graphs;
mod kernels;
mod regions;
mod rig;
mod sharing;
mod waits;
