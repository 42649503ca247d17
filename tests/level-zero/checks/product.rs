//! The `outboard` command and the OpenMP front end, down to the test driver.

use std::env;
use std::process::Command;

use crate::Ending::Unchecked;

checks!(
    info_lists_the_gpus,
    info_says_why_there_is_no_gpu.on("ancient"),
    an_openmp_program_runs_on_both_gpus,
    check_says_that_it_has_no_guard_pages,
    an_openmp_program_runs_without_extensions.on("basic"),
    an_openmp_program_without_a_gpu_is_told_why
        .with("ZE_ENABLE_ALT_DRIVERS", "/nonexistent.so")
        .ends(Unchecked),
);

/// Whether it succeeded, and all that it printed. That is passed on, for the loader's leak report.
pub fn outboard(arguments: &[&str]) -> (bool, String) {
    let command = env::var_os("OUTBOARD_TEST_ZE_COMMAND").unwrap();
    let output = Command::new(command).args(arguments).output().unwrap();
    let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    eprintln!("{said}");
    (output.status.success(), said)
}

fn openmp() -> (bool, String) {
    outboard(&["run", &format!("{}/openmp", env::var("OUTBOARD_TEST_ZE_KERNELS").unwrap())])
}

fn info_lists_the_gpus() {
    let (succeeded, said) = outboard(&["info"]);
    assert!(succeeded && said.contains("level-zero:\n"));
    assert!(said.contains("Test GPU (discrete), spirv64-intel, 8.0 GiB"));
    assert!(said.contains("Test GPU (integrated), spirv64-intel, 2.0 GiB"));
}

fn info_says_why_there_is_no_gpu() {
    let (succeeded, said) = outboard(&["info"]);
    assert!(
        succeeded && said.contains("level-zero: no device: the Level Zero driver has no in-order")
    );
}

fn an_openmp_program_runs_on_both_gpus() {
    let (succeeded, said) = openmp();
    assert!(succeeded && said.contains("2 devices, 0 wrong"));
}

fn check_says_that_it_has_no_guard_pages() {
    let program = format!("{}/openmp", env::var("OUTBOARD_TEST_ZE_KERNELS").unwrap());
    let (succeeded, said) = outboard(&["check", "--guard-pages", "after", "--", &program]);
    assert!(succeeded && said.contains("2 devices, 0 wrong"));
    assert_eq!(said.matches("no guard pages").count(), 2);
    assert_eq!(said.matches("because its driver cannot choose addresses").count(), 2);
}

fn an_openmp_program_runs_without_extensions() {
    an_openmp_program_runs_on_both_gpus();
}

fn an_openmp_program_without_a_gpu_is_told_why() {
    let (_, said) = openmp();
    assert!(said.contains("0 devices") && said.contains("an image for spirv64-intel"));
    assert!(
        said.contains("the level-zero driver has no device: the Level Zero loader finds no GPU")
    );
}
