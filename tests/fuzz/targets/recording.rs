//! A recording's input file. Its checksums are made right first, or few inputs would get past them.

#![no_main]

use outboard_tools::record::{PIECE, Recording};
use std::sync::LazyLock;
use tempfile::NamedTempFile;

/// Follows the frames as `docs/recording.md` lays them out.
fn reseal(file: &mut [u8]) -> Option<()> {
    let (mut chain, mut at) = (crc32fast::Hasher::new(), 0);
    loop {
        let (head, rest) = file.get_mut(at..)?.split_first_chunk_mut::<16>()?;
        let len = if at == 0 { 0 } else { u32::from_le_bytes(*head[4..].first_chunk()?) as usize };
        if at != 0 {
            let body = rest.get(..len).unwrap_or_default();
            head[8..12].copy_from_slice(&crc32fast::hash(body).to_le_bytes());
        }
        chain.update(&head[..12]);
        head[12..].copy_from_slice(&chain.clone().finalize().to_le_bytes());
        at += 16 + len;
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    static FILE: LazyLock<NamedTempFile> = LazyLock::new(|| NamedTempFile::new().unwrap());
    let mut bytes = bytes.to_vec();
    reseal(&mut bytes);
    std::fs::write(FILE.path(), bytes).unwrap();
    let Ok(recording) = Recording::open(FILE.path(), &mut |_| {}) else { return };
    for (index, region) in recording.regions.iter().enumerate() {
        let mut first = vec![0; region.recorded_len().min(PIECE as u64) as usize];
        recording.before.read(index, 0, &mut first).expect("what opened can be read");
    }
    assert!(recording.open_output(FILE.path(), &mut |_| {}).is_err(), "an input is no output");
});
