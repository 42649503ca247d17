//! The vendors that are served.

use outboard_backend::{Backend, Discovered, Facts, Options};
use std::sync::OnceLock;

/// The best comes first. A new vendor is one more entry here, and a Cargo feature.
static BUILT_IN: &[&dyn Backend] = &[
    #[cfg(feature = "cuda")]
    &outboard_cuda::Cuda,
    #[cfg(feature = "level-zero")]
    &outboard_level_zero::LevelZero,
    #[cfg(feature = "cpu")]
    &outboard_cpu::Cpu,
];

static ALL: OnceLock<Vec<&dyn Backend>> = OnceLock::new();

/// Every back end, the best first.
pub fn all() -> &'static [&'static dyn Backend] {
    ALL.get_or_init(|| BUILT_IN.to_vec())
}

/// For tests: changes that list. It panics once anything has read the list.
pub fn change(change: impl FnOnce(&mut Vec<&'static dyn Backend>)) {
    let mut list = BUILT_IN.to_vec();
    change(&mut list);
    assert!(ALL.set(list).is_ok(), "the back ends are in use already");
}

/// The one that settings and messages call by this name.
pub fn named(name: &str) -> Option<&'static dyn Backend> {
    all().iter().copied().find(|backend| backend.facts().name == name)
}

/// The one whose devices run images for this ELF machine.
pub fn for_machine(machine: u16) -> Option<&'static dyn Backend> {
    all().iter().copied().find(|backend| backend.facts().machine == Some(machine))
}

/// Stands for the vendor of each driver that a Rust program registers. It is not in [`all`].
pub struct Custom;

impl Backend for Custom {
    fn facts(&self) -> &'static Facts {
        &Facts { name: "custom", can_replay: true, is_programs_own: true, ..Facts::PLAIN }
    }

    fn discover(&self, _: &Options) -> Result<Vec<Discovered>, String> {
        Err("its devices are registered, not found".to_owned())
    }

    fn reads_itself(&self, _: &[u8]) -> bool {
        true
    }
}
