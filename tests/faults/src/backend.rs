//! A whole vendor, whose one device is the simulated one.

use crate::Simulated;
use outboard_backend::{Backend, Discovered, Facts, Options};

/// Its back end.
pub struct Mock;

impl Mock {
    /// The processor that its images are for, which no real ELF file names.
    pub const MACHINE: u16 = 0xfeed;
}

impl Backend for Mock {
    fn facts(&self) -> &'static Facts {
        &Facts { name: "mock", vendor: "Nobody", machine: Some(Self::MACHINE), ..Facts::PLAIN }
    }

    fn discover(&self, _: &Options) -> Result<Vec<Discovered>, String> {
        Ok(vec![Discovered {
            name: "Simulated device".to_owned(),
            architecture: "simulated".to_owned(),
            uid: "MOCK-0".to_owned(),
            driver: Box::new(Simulated::new(Simulated::EVERYTHING)),
        }])
    }
}
