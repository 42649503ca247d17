//! Links the library with its symbol versions.

use std::env::var;
use std::error::Error;
use std::process::Command;

fn main() -> Result<(), Box<dyn Error>> {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/versions.map");
    println!("cargo::rerun-if-changed={script}");
    println!("cargo::rustc-cdylib-link-arg=-Wl,--version-script={script}");
    // Any RUNPATH makes our own `dlopen` skip the program's RPATH: see src/gomp/libgomp.rs.
    println!("cargo::rustc-cdylib-link-arg=-Wl,--enable-new-dtags,-rpath,$ORIGIN");
    // Our threads and exit handlers outlive any library that brought us in.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
    // GNU ld refuses a version script beside rustc's own. Rust brings lld, but uses it unasked only
    // on x86-64, and there only with the default C compiler.
    let rust = Command::new(var("RUSTC")?).args(["--print", "sysroot"]).output()?.stdout;
    let (rust, host) = (str::from_utf8(&rust)?.trim_end(), var("HOST")?);
    let lld = format!("{rust}/lib/rustlib/{host}/bin/gcc-ld");
    if std::fs::exists(&lld)? {
        println!("cargo::rustc-cdylib-link-arg=-B{lld}");
        println!("cargo::rustc-cdylib-link-arg=-fuse-ld=lld");
    }
    Ok(())
}
