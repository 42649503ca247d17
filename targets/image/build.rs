//! Gives the linker the board's memory map, the start-up crate's layout and defmt's table.

fn main() {
    let arm = std::env::var("CARGO_CFG_TARGET_ARCH").is_ok_and(|arch| arch == "arm");
    let board =
        format!("{}/boards/{}", env!("CARGO_MANIFEST_DIR"), if arm { "cortex-m" } else { "virt" });
    println!("cargo::rerun-if-changed={board}");
    println!("cargo::rustc-link-search={board}");
    // cortex-m-rt includes memory.x itself.
    for script in &["memory.x", "link.x", "defmt.x"][usize::from(arm)..] {
        println!("cargo::rustc-link-arg=-T{script}");
    }
}
