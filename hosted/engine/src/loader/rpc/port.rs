//! The memory that client and server share, and how they take turns with it.
//!
//! Each port has one flag that the client flips, one that the server flips, a header, and a packet
//! for each lane of a warp. The packets are the server's while the two flags differ.

use crate::failure::Result;
use crate::llvm_releases::Rpc;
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

/// The memory starts with a doorbell, whose zeros tell a client not to ring.
const SERVER_FLAGS: usize = 64;
const CLIENT_FLAGS: usize = SERVER_FLAGS + PORTS * size_of::<u32>();
const HEADERS: usize = CLIENT_FLAGS + PORTS * size_of::<u32>();
const HEADER: usize = size_of::<Header>();

/// The C library's opcodes count up from this.
pub(super) const LIBC: u32 = (b'c' as u32) << 24;

/// The size of the client's variable.
pub(super) fn client_bytes(rpc: Rpc) -> usize {
    let words = 4 + usize::from(rpc.has_doorbell) + usize::from(!rpc.has_inline_headers);
    8 * words + rpc.most_ports / 8
}

pub(super) struct Layout {
    start: u64,
    pub(super) lanes: usize,
    pub(super) rpc: Rpc,
}

impl Layout {
    /// Enough for every protocol.
    pub(super) fn size(lanes: usize) -> usize {
        HEADERS + PORTS * (lanes + 1) * PACKET
    }

    /// # Safety
    ///
    /// `start` is aligned, zeroed memory of [`Layout::size`] bytes that outlives the layout.
    pub(super) unsafe fn new(start: u64, lanes: usize, rpc: Rpc) -> Self {
        Self { start, lanes, rpc }
    }

    fn at(&self, offset: usize) -> u64 {
        self.start + offset as u64
    }

    /// The addresses of a port's header and of its first packet.
    fn port(&self, index: usize) -> [u64; 2] {
        if self.rpc.has_inline_headers {
            let header = HEADERS + index * (self.lanes + 1) * PACKET;
            return [self.at(header), self.at(header + HEADER)];
        }
        let packets = HEADERS + PORTS * HEADER + index * self.lanes * PACKET;
        [self.at(HEADERS + index * HEADER), self.at(packets)]
    }

    /// What one side knows of the ports, in the form that `rpc` gives it, with all its locks free.
    fn side(&self, rpc: Rpc, inbox: usize, outbox: usize) -> Vec<u64> {
        let [headers, packets] = self.port(0);
        let mut words = vec![PORTS as u64];
        words.extend(rpc.has_doorbell.then_some(self.start));
        words.extend([self.at(inbox), self.at(outbox), headers, packets]);
        words.truncate(words.len() - usize::from(rpc.has_inline_headers));
        words.resize(client_bytes(rpc) / 8, 0);
        words
    }

    /// The value of the image's variable.
    pub(super) fn client(&self) -> Vec<u64> {
        self.side(self.rpc, SERVER_FLAGS, CLIENT_FLAGS)
    }

    /// The same for server code that was built from the headers of the release that has `rpc`.
    pub(super) fn server(&self, rpc: Rpc) -> Vec<u64> {
        self.side(rpc, CLIENT_FLAGS, SERVER_FLAGS)
    }

    /// The server's and the client's.
    fn flags(&self, port: usize) -> [&AtomicU32; 2] {
        // SAFETY: both are in the memory given to `new`, and are only used atomically.
        [SERVER_FLAGS, CLIENT_FLAGS]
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
            let header = unsafe { pointer::<Header>(self.port(index)[0]).read_volatile() };
            // An opcode of 16 bits is followed by the zeros that the memory started with.
            let opcode = header.opcode | if self.rpc.is_behind_pointer { LIBC } else { 0 };
            let lanes = (0..self.lanes).filter(|lane| header.lanes >> lane & 1 != 0).collect();
            Port { layout: self, index, pause, opcode, lanes, has_read: false }
        })
    }
}

/// One call, made by some lanes of a warp together. Every list has an element for each of them.
pub(super) struct Port<'a> {
    pub(super) layout: &'a Layout,
    pub(super) index: usize,
    pause: &'a dyn Fn(u32),
    pub(super) opcode: u32,
    lanes: Vec<usize>,
    /// We still hold a message that we have read.
    pub(super) has_read: bool,
}

impl Port<'_> {
    /// The value of the server's flag.
    pub(super) fn flag(&self) -> u32 {
        self.layout.flags(self.index)[0].load(Ordering::Relaxed)
    }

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
        let [_, first] = self.layout.port(self.index);
        self.lanes.iter().map(move |lane| pointer(first + (lane * PACKET) as u64))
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
