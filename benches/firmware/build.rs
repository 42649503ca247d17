//! Gives the linker the memory map of the board that `targets/run` boots.

fn main() {
    println!(
        "cargo::rustc-link-search={}/../../targets/image/boards/cortex-m",
        env!("CARGO_MANIFEST_DIR")
    );
    println!("cargo::rustc-link-arg=-Tlink.x");
}
