//! The areas of this process's address space, as the kernel lists them.

use core::ops::Range;

/// One line of the list.
#[derive(Clone, Debug)]
pub struct Area {
    /// Whole pages.
    pub addresses: Range<u64>,
    /// Whether it can be read.
    pub is_readable: bool,
    /// Whether it can be written.
    pub is_writable: bool,
    /// Whether other processes or a device see what is written to it.
    pub is_shared: bool,
}

/// The areas at one moment, in rising order.
pub struct MemoryMap(pub Vec<Area>);

impl MemoryMap {
    /// It is empty if `/proc` is missing.
    pub fn read() -> Self {
        let parse = |line: &str| {
            let (range, rest) = line.split_once(' ')?;
            let (start, end) = range.split_once('-')?;
            let [start, end] = [start, end].map(|text| u64::from_str_radix(text, 16).ok());
            let &[read, write, _, sharing] = rest.as_bytes().first_chunk()?;
            Some(Area {
                addresses: start?..end?,
                is_readable: read == b'r',
                is_writable: write == b'w',
                is_shared: sharing == b's',
            })
        };
        // The first is empty once the main thread has ended, and qemu-user emulates only the first.
        let texts =
            ["/proc/self/maps", "/proc/thread-self/maps"].into_iter().flat_map(std::fs::read);
        let text = texts.into_iter().find(|text| !text.is_empty()).unwrap_or_default();
        Self(String::from_utf8_lossy(&text).lines().filter_map(parse).collect())
    }

    /// The first area that shares a byte with these addresses.
    pub fn first_in(&self, addresses: Range<u64>) -> Option<&Area> {
        let at = self.0.partition_point(|area| area.addresses.end <= addresses.start);
        self.0.get(at).filter(|area| area.addresses.start < addresses.end)
    }

    /// The area that holds an address.
    pub fn at(&self, address: u64) -> Option<&Area> {
        self.first_in(address..address.saturating_add(1))
    }
}
