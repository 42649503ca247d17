//! Turns what the build's environment says into `cfg`s.

fn main() {
    println!("cargo::rerun-if-env-changed=OUTBOARD_COMPACT");
    println!("cargo::rustc-check-cfg=cfg(compact, cortex_m)");
    match std::env::var("OUTBOARD_COMPACT").as_deref() {
        Ok("1") => println!("cargo::rustc-cfg=compact"),
        Ok("0") | Err(_) => {}
        Ok(other) => println!("cargo::error=OUTBOARD_COMPACT is `{other}`, and must be 0 or 1"),
    }
    let target = std::env::var("TARGET").unwrap_or_default();
    if ["thumbv7m", "thumbv7em", "thumbv8m"].iter().any(|name| target.starts_with(name)) {
        println!("cargo::rustc-cfg=cortex_m");
    }
}
