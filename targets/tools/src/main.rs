//! `header FOLDER` prints the C header of a crate or module; `log ELF` decodes an image's log from stdin.

use defmt_decoder::{DecodeError, Table};
use std::error::Error;
use std::io::Read;
use std::path::Path;

fn header(folder: &Path) -> Result<(), Box<dyn Error>> {
    let config = cbindgen::Config::from_file(folder.join("cbindgen.toml"))?;
    let root = if folder.join("Cargo.toml").exists() { "src/lib.rs" } else { "mod.rs" };
    let builder = cbindgen::Builder::new().with_config(config).with_src(folder.join(root));
    builder.generate()?.write(std::io::stdout());
    Ok(())
}

fn log(image: &Path) -> Result<(), Box<dyn Error>> {
    let table = Table::parse(&std::fs::read(image)?)?.ok_or("the image has no defmt table")?;
    let (mut decoder, mut bytes) = (table.new_stream_decoder(), Vec::new());
    std::io::stdin().read_to_end(&mut bytes)?;
    decoder.received(&bytes);
    loop {
        match decoder.decode() {
            Ok(frame) => println!("  {}", frame.display(false)),
            Err(DecodeError::UnexpectedEof) => return Ok(()),
            Err(error) => return Err(error.into()),
        }
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    match &std::env::args().skip(1).collect::<Vec<_>>()[..] {
        [verb, path] if verb == "header" => header(path.as_ref()),
        [verb, path] if verb == "log" => log(path.as_ref()),
        _ => Err("usage: header FOLDER | log ELF".into()),
    }
}
