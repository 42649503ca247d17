//! The memory that client and server share, and how they take turns with it.
//!
//! Each port has one flag that the client flips, one that the server flips, a header, and a packet
//! for each lane of a warp. The packets are the server's while the two flags differ.

use crate::failure::Result;
use crate::raw::pointer;
use core::sync::atomic::{AtomicU32, Ordering};

/// A warp that finds them all busy waits for one, so more would only lengthen each search.
pub(super) const PORTS: usize = 256;

pub(super) type Packet = [u64; 8];
const PACKET: usize = size_of::<Packet>();

#[repr(C)]
#[derive(Clone, Copy)]
struct Header {
    lanes: u64,
    opcode: u32,
}

/// The image's variable.
#[repr(C)]
pub(super) struct Client {
    ports: u64,
    server_flags: u64,
    client_flags: u64,
    headers: u64,
    packets: u64,
    locks: [u32; 128],
}

const CLIENT_FLAGS: usize = PORTS * size_of::<u32>();
const HEADERS: usize = 2 * CLIENT_FLAGS;
const PACKETS: usize = HEADERS + PORTS * size_of::<Header>();

pub(super) struct Layout {
    start: u64,
    lanes: usize,
}

impl Layout {
    pub(super) fn size(lanes: usize) -> usize {
        PACKETS + PORTS * lanes * PACKET
    }

    /// # Safety
    ///
    /// `start` is aligned, zeroed memory of [`Layout::size`] bytes that outlives the layout.
    pub(super) unsafe fn new(start: u64, lanes: usize) -> Self {
        Self { start, lanes }
    }

    fn at(&self, offset: usize) -> u64 {
        self.start + offset as u64
    }

    pub(super) fn client(&self) -> Client {
        Client {
            ports: PORTS as u64,
            server_flags: self.start,
            client_flags: self.at(CLIENT_FLAGS),
            headers: self.at(HEADERS),
            packets: self.at(PACKETS),
            locks: [0; 128],
        }
    }

    /// The server's and the client's.
    fn flags(&self, port: usize) -> [&AtomicU32; 2] {
        // SAFETY: both are in the memory given to `new`, and are only used atomically.
        [0, CLIENT_FLAGS]
            .map(|flags| unsafe { AtomicU32::from_ptr(pointer(self.at(flags + 4 * port))) })
    }

    pub(super) fn has_message(&self, port: usize) -> bool {
        let [ours, theirs] = self.flags(port);
        ours.load(Ordering::Relaxed) != theirs.load(Ordering::Acquire)
    }

    /// Starts on the call at a port that no other thread serves, if there is one.
    pub(super) fn open<'a>(&'a self, index: usize, pause: &'a dyn Fn(u32)) -> Option<Port<'a>> {
        self.has_message(index).then(|| {
            // SAFETY: the client wrote the header before its first message.
            let header = unsafe { pointer::<Header>(self.at(HEADERS)).add(index).read_volatile() };
            let lanes = (0..self.lanes).filter(|lane| header.lanes >> lane & 1 != 0).collect();
            Port { layout: self, index, pause, opcode: header.opcode, lanes, has_read: false }
        })
    }
}

/// One call, made by some lanes of a warp together. Every list has an element for each of them.
pub(super) struct Port<'a> {
    layout: &'a Layout,
    index: usize,
    pause: &'a dyn Fn(u32),
    pub(super) opcode: u32,
    lanes: Vec<usize>,
    /// We still hold a message that we have read.
    has_read: bool,
}

impl Port<'_> {
    fn hand_over(&mut self) {
        let [ours, _] = self.layout.flags(self.index);
        ours.store(ours.load(Ordering::Relaxed) ^ 1, Ordering::Release);
        self.has_read = false;
    }

    /// Waits for our turn, and gives the packets.
    fn packets(&self) -> impl Iterator<Item = *mut Packet> {
        let mut attempt = 0u32;
        while !self.layout.has_message(self.index) {
            (self.pause)(attempt);
            attempt = attempt.wrapping_add(1);
        }
        let first = self.index * self.layout.lanes;
        self.lanes
            .iter()
            .map(move |lane| pointer(self.layout.at(PACKETS + (first + lane) * PACKET)))
    }

    pub(super) fn receive(&mut self) -> Vec<Packet> {
        if self.has_read {
            self.hand_over();
        }
        self.has_read = true;
        // SAFETY: it is our turn, so the client leaves the packets alone.
        self.packets().map(|packet| unsafe { packet.read_volatile() }).collect()
    }

    /// Sends the first words of each lane's packet.
    pub(super) fn send<const WORDS: usize>(
        &mut self,
        messages: impl IntoIterator<Item = [u64; WORDS]>,
    ) {
        const { assert!(WORDS * 8 <= PACKET) };
        for (packet, message) in self.packets().zip(messages) {
            // SAFETY: as in `receive`, and the message fits.
            unsafe { packet.cast::<[u64; WORDS]>().write_volatile(message) };
        }
        self.hand_over();
    }

    /// Receives a packet from each lane and sends one word back.
    pub(super) fn reply(&mut self, mut answer: impl FnMut(Packet) -> u64) {
        let questions = self.receive();
        self.send(questions.into_iter().map(|question| [answer(question)]));
    }

    /// Receives a length and that many bytes from each lane. All lanes go on until the longest ends.
    pub(super) fn receive_bytes(&mut self) -> Result<Vec<Vec<u8>>> {
        let first = self.receive();
        let lens: Vec<usize> = first.iter().map(|packet| packet[0] as usize).collect();
        let mut all = lens.iter().map(|&len| room_for(len)).collect::<Result<Vec<_>>>()?;
        let (mut packets, mut skip) = (first, size_of::<u64>());
        loop {
            for ((bytes, &len), packet) in all.iter_mut().zip(&lens).zip(packets) {
                let missing = len - bytes.len();
                bytes.extend(
                    packet.map(u64::to_ne_bytes).as_flattened()[skip..].iter().take(missing),
                );
            }
            if all.iter().map(Vec::len).eq(lens.iter().copied()) {
                return Ok(all);
            }
            (packets, skip) = (self.receive(), 0);
        }
    }

    /// The reverse of [`Port::receive_bytes`].
    pub(super) fn send_bytes(&mut self, all: &[Vec<u8>]) {
        let framed: Vec<_> = all
            .iter()
            .map(|bytes| [&(bytes.len() as u64).to_ne_bytes(), &bytes[..]].concat())
            .collect();
        for start in (0..framed.iter().map(Vec::len).max().unwrap_or(1)).step_by(PACKET) {
            self.send(framed.iter().map(|bytes| -> Packet {
                let byte = |at: usize| bytes.get(start + at).copied().unwrap_or(0);
                core::array::from_fn(|word| {
                    u64::from_ne_bytes(core::array::from_fn(|at| byte(8 * word + at)))
                })
            }));
        }
    }

    pub(super) fn close(mut self) {
        if self.has_read {
            self.hand_over();
        }
    }
}

/// An empty buffer for a length that a kernel chose, and one byte more to end a string.
pub(super) fn room_for(len: usize) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if bytes.try_reserve_exact(len.saturating_add(1)).is_err() {
        crate::fail!("the host has no memory for its {len} bytes");
    }
    Ok(bytes)
}
