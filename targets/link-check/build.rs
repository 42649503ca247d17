//! Keeps the table of entry points, and so exactly the code that they reach.

fn main() {
    println!("cargo::rustc-link-arg=--entry=OPERATIONS");
}
