//! Gives the linker the board's memory map and the start-up crate's layout.

fn main() {
    let board = concat!(env!("CARGO_MANIFEST_DIR"), "/../image/boards/cortex-m");
    println!("cargo::rerun-if-changed={board}");
    println!("cargo::rustc-link-search={board}");
    println!("cargo::rustc-link-arg=-Tlink.x");
}
