//! The driver suite on the CPU device.

use outboard_backend::Discovered;
use outboard_driver_suite::Suite;
use std::process::{Command, ExitCode};

fn shared_object(_: &Discovered) -> Result<Vec<u8>, String> {
    let folder = tempfile::tempdir().unwrap();
    let image = folder.path().join("kernels.so");
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/kernels.c");
    assert!(
        Command::new("cc")
            .args(["-shared", "-fPIC", "-O1", source, "-o"])
            .arg(&image)
            .status()
            .unwrap()
            .success()
    );
    Ok(std::fs::read(image).unwrap())
}

fn main() -> ExitCode {
    let options = outboard_backend::Options { cpu_devices: 2, ..Default::default() };
    Suite::new(|| outboard_cpu::discover(&options)).image("elf", shared_object).run()
}
