//! The driver suite on NVIDIA GPUs. Every check is ignored where there is none.

use outboard_backend::Discovered;
use outboard_core::driver::{Arguments, Driver, Launch, Queue};
use outboard_driver_suite::Suite;
use std::process::{Command, ExitCode};

const PTX: &str = include_str!("kernels.ptx");

fn cubin(device: &Discovered) -> Result<Vec<u8>, String> {
    let image = std::env::temp_dir().join(format!("outboard-suite-{}.cubin", std::process::id()));
    let mut ptxas = Command::new("ptxas");
    ptxas.args(["--gpu-name", &device.architecture, "--input-as-string", PTX, "-o"]).arg(&image);
    assert!(ptxas.status().map_err(|error| format!("ptxas cannot be run: {error}"))?.success());
    let bytes = std::fs::read(&image).unwrap();
    std::fs::remove_file(image).unwrap();
    Ok(bytes)
}

fn store_through_null(driver: &dyn Driver, queue: Queue) {
    // SAFETY: the image is ours, and the kernel's fault stays on the device.
    unsafe {
        let module = driver.load(PTX.as_bytes(), &mut String::new()).unwrap();
        let kernel = driver.kernel(module, c"suite_shape").unwrap();
        let arguments = Arguments::Words(&[0]);
        driver.launch(queue, &Launch::single(kernel, arguments)).unwrap();
    }
}

fn main() -> ExitCode {
    let suite = Suite::new(outboard_cuda::discover).packed_arguments().fault(store_through_null);
    suite.image("ptx", |_| Ok(PTX.into())).image("cubin", cubin).run()
}
