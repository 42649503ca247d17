//! Builds `liboutboard.so` with a Cargo of its own, if the build that runs this will not.
//!
//! Stable Cargo has no way to depend on another crate's shared library.

use std::env::{var, var_os};
use std::error::Error;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=build.rs");
    let out = PathBuf::from(var("OUT_DIR")?);
    // Tests and lints of the command alone are not worth a second build.
    let is_for_use = var("PROFILE")? == "release" && var_os("CLIPPY_ARGS").is_none();
    let mut value = "None".to_owned();
    if is_for_use && !cfg!(feature = "beside") {
        let built = build(&out.join("target"))?;
        let [library, malloc] =
            ["liboutboard.so", "liboutboard_malloc.so"].map(|it| built.join(it));
        let mut hasher = DefaultHasher::new();
        (std::fs::read(&library)?, std::fs::read(&malloc)?).hash(&mut hasher);
        let digest = hasher.finish();
        value = format!(
            "Some(Carried {{ bytes: include_bytes!({library:?}), malloc: include_bytes!({malloc:?}), digest: {digest} }})"
        );
    }
    Ok(std::fs::write(out.join("library.rs"), value)?)
}

/// Returns the folder that has the libraries.
fn build(folder: &Path) -> Result<PathBuf, Box<dyn Error>> {
    let (workspace, target) = (Path::new("../.."), var("TARGET")?);
    let status = Command::new(var("CARGO")?)
        .args(["build", "--release", "--locked", "--target", &target])
        .args(["--package", "outboard-abi", "--package", "outboard-malloc"])
        // The outer Cargo holds the lock on its own folders.
        .envs([("CARGO_TARGET_DIR", folder), ("CARGO_BUILD_BUILD_DIR", folder)])
        .current_dir(workspace)
        .status()?;
    if !status.success() {
        return Err(format!("building liboutboard.so failed: {status}").into());
    }
    for source in ["Cargo.toml", "Cargo.lock", "core", "hosted"] {
        println!("cargo::rerun-if-changed={}", workspace.join(source).display());
    }
    Ok(folder.join(target).join("release"))
}
