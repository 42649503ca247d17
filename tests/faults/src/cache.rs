//! A write-back data cache that DMA does not snoop, and that behaves as badly as one may.
//!
//! The host's real memory plays the cache, since that is what the processor sees. A copy of each
//! line plays the RAM behind it, which is all that DMA sees. Every line is always cached, as if it
//! were prefetched the moment it was invalidated. A dirty line is never evicted in time for DMA to
//! read it, and always evicted right after DMA has written under it.

use std::collections::BTreeMap;

/// Host memory, as the processor sees it.
pub(crate) fn bytes<'a>(address: u64, len: u64) -> &'a mut [u8] {
    let start = std::ptr::with_exposed_provenance_mut(address as usize);
    // SAFETY: device ranges were checked when the work was queued, and cannot be freed before it has
    // run; the caller of the driver vouches for host ranges.
    unsafe { std::slice::from_raw_parts_mut(start, len as usize) }
}

struct Line {
    ram: Vec<u8>,
    /// What the processor saw when the line was last clean. It is dirty if it now sees otherwise.
    when_clean: Vec<u8>,
}

pub(crate) struct Cache {
    line: u64,
    lines: BTreeMap<u64, Line>,
    /// Bytes that another task counts up whenever the device or the cache does anything.
    pub(crate) counters: Vec<u64>,
    pub(crate) count: u8,
}

impl Cache {
    pub(crate) fn new(line: u64) -> Self {
        Self { line, lines: BTreeMap::new(), counters: Vec::new(), count: 0 }
    }

    /// Calls `visit` with each line of the range, what the processor sees of it, and its address.
    fn each(&mut self, host: u64, len: u64, mut visit: impl FnMut(&mut Line, &mut [u8], u64)) {
        self.count = self.count.wrapping_add(1);
        for &counter in &self.counters {
            bytes(counter, 1)[0] = bytes(counter, 1)[0].wrapping_add(1);
        }
        for start in (host & !(self.line - 1)..host + len).step_by(self.line as usize) {
            let seen = bytes(start, self.line);
            // A line that is met for the first time has never been written back.
            let line = self.lines.entry(start).or_insert_with(|| {
                let ram: Vec<_> = seen.iter().map(|byte| !byte).collect();
                Line { when_clean: ram.clone(), ram }
            });
            visit(line, seen, start);
        }
    }

    fn assert_whole_lines(&self, host: u64, len: u64) {
        assert!(len != 0 && (host | len).is_multiple_of(self.line), "not whole cache lines");
    }

    pub(crate) fn clean(&mut self, host: u64, len: u64) {
        self.assert_whole_lines(host, len);
        self.each(host, len, |line, seen, _| line.write_back(seen));
    }

    pub(crate) fn invalidate(&mut self, host: u64, len: u64) {
        self.assert_whole_lines(host, len);
        self.each(host, len, |line, seen, _| {
            seen.copy_from_slice(&line.ram);
            line.when_clean.copy_from_slice(seen);
        });
    }

    pub(crate) fn dma_read(&mut self, host: u64, to: &mut [u8]) {
        let mut lines = Vec::new();
        self.each(host, to.len() as u64, |line, _, _| lines.extend_from_slice(&line.ram));
        to.copy_from_slice(&lines[(host % self.line) as usize..][..to.len()]);
    }

    pub(crate) fn dma_write(&mut self, host: u64, from: &[u8]) {
        self.each(host, from.len() as u64, |line, seen, start| {
            for (address, byte) in (start..).zip(&mut line.ram) {
                *byte = *from.get(address.wrapping_sub(host) as usize).unwrap_or(byte);
            }
            line.write_back(seen);
        });
    }
}

impl Line {
    fn write_back(&mut self, seen: &[u8]) {
        if self.when_clean != seen {
            self.ram.copy_from_slice(seen);
            self.when_clean.copy_from_slice(seen);
        }
    }
}
