//! The outer layer of a recording's files: a header, and then frames under a chain of checksums.
//! `docs/recording.md` specifies it.

use core::fmt;
use crc32fast::{Hasher, hash};
use std::ffi::CString;
use std::io::{self, Read, Write};

const MAGIC: [u8; 8] = *b"\x89OBREC\r\n";
const VERSION: u32 = 1;
/// The header and the head of a frame are alike: twelve bytes and their checksum.
pub(super) const HEAD: u64 = 16;
const END: u32 = 0;
/// A reader skips a kind with this bit that it does not know.
const OPTIONAL: u32 = 1 << 31;

/// Why a file is not used.
#[derive(Debug)]
pub enum Refusal {
    /// It cannot be read or written.
    Io(io::Error),
    /// It does not start as a recording does.
    Foreign,
    /// It is of this later version.
    Version(u32),
    /// It ends early, after this many bytes.
    Truncated(u64),
    /// A checksum fails for the part that starts at this offset.
    Damaged(u64),
    /// Something in it is beyond a limit of the format.
    Oversized {
        /// What is counted.
        what: &'static str,
        /// How many there are.
        count: u64,
        /// How many there may be.
        limit: u64,
    },
    /// Its checksums hold, but it breaks this rule.
    Malformed(&'static str),
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Io(error) => error.fmt(f),
            Self::Foreign => f.write_str("it is not part of a recording, or its start is damaged"),
            Self::Version(version) => write!(
                f,
                "it has format version {version}, and this release reads only version {VERSION}"
            ),
            Self::Truncated(len) => write!(f, "it is truncated: it ends after {len} bytes"),
            Self::Damaged(at) => {
                write!(f, "it is damaged: the checksum of the part at byte {at} fails")
            }
            Self::Oversized { what, count, limit } => {
                write!(f, "it is oversized: it has {count} {what}, and the limit is {limit}")
            }
            Self::Malformed(why) => write!(f, "it is malformed: {why}"),
        }
    }
}

impl core::error::Error for Refusal {}

impl From<io::Error> for Refusal {
    fn from(error: io::Error) -> Self {
        Self::Io(error)
    }
}

pub(super) fn within(what: &'static str, count: u64, limit: u64) -> Result<(), Refusal> {
    if count <= limit { Ok(()) } else { Err(Refusal::Oversized { what, count, limit }) }
}

/// The checksum of every head so far. So a frame that is moved, dropped or from another file fails.
#[derive(Default)]
struct Chain(Hasher);

impl Chain {
    fn add(&mut self, head: &[u8]) -> u32 {
        self.0.update(head);
        self.0.clone().finalize()
    }
}

pub(super) struct FrameWriter<W> {
    to: W,
    chain: Chain,
    /// Bytes written.
    pub(super) at: u64,
}

impl<W: Write> FrameWriter<W> {
    pub(super) fn new(to: W) -> io::Result<Self> {
        Self::of_version(to, VERSION)
    }

    pub(super) fn of_version(to: W, version: u32) -> io::Result<Self> {
        let mut writer = Self { to, chain: Chain::default(), at: 0 };
        writer.head(&[&MAGIC[..], &version.to_le_bytes()].concat()).map(|_| writer)
    }

    pub(super) fn head(&mut self, head: &[u8]) -> io::Result<u32> {
        let checksum = self.chain.add(head);
        self.at += HEAD;
        self.to.write_all(head)?;
        self.to.write_all(&checksum.to_le_bytes()).map(|()| checksum)
    }

    /// Writes a body of less than 4 GiB, and returns its checksum.
    pub(super) fn frame(&mut self, kind: u32, body: &[u8]) -> io::Result<u32> {
        let checksum = hash(body);
        self.head([kind, body.len() as u32, checksum].map(u32::to_le_bytes).as_flattened())?;
        self.at += body.len() as u64;
        self.to.write_all(body).map(|()| checksum)
    }

    /// Returns the last checksum, which stands for the whole file.
    pub(super) fn end(mut self) -> io::Result<(W, u32)> {
        let seal = self.head([END, 0, hash(&[])].map(u32::to_le_bytes).as_flattened())?;
        Ok((self.to, seal))
    }
}

/// A frame whose checksums hold.
pub(super) struct Frame<'a> {
    pub(super) kind: u32,
    pub(super) body: &'a [u8],
    pub(super) body_at: u64,
    pub(super) checksum: u32,
}

impl Frame<'_> {
    /// What to make of a frame that has no meaning where it stands.
    pub(super) fn skip(&self) -> Result<(), Refusal> {
        let unknown = Refusal::Malformed("a frame is of an unknown kind, or out of place");
        if self.kind & OPTIONAL != 0 { Ok(()) } else { Err(unknown) }
    }
}

pub(super) struct FrameReader<R> {
    from: R,
    len: u64,
    at: u64,
    chain: Chain,
    body: Vec<u8>,
    /// The latest head's checksum: at the end, that of the whole file.
    pub(super) seal: u32,
}

impl<R: Read> FrameReader<R> {
    /// For a file of `len` bytes.
    pub(super) fn new(mut from: R, len: u64) -> Result<Self, Refusal> {
        let mut head = [0; HEAD as usize];
        let present = &mut head[..len.min(HEAD) as usize];
        from.read_exact(present)?;
        if present.iter().zip(MAGIC).any(|(&byte, wanted)| byte != wanted) {
            return Err(Refusal::Foreign);
        }
        let mut reader =
            Self { from, len, at: 0, chain: Chain::default(), body: Vec::new(), seal: 0 };
        reader.need(HEAD)?;
        match reader.check(head)? {
            [.., VERSION] => Ok(reader),
            [.., other] => Err(Refusal::Version(other)),
        }
    }

    fn need(&self, bytes: u64) -> Result<(), Refusal> {
        if bytes <= self.len - self.at { Ok(()) } else { Err(Refusal::Truncated(self.len)) }
    }

    fn check(&mut self, head: [u8; HEAD as usize]) -> Result<[u32; 3], Refusal> {
        let word = |at: usize| u32::from_le_bytes(head.as_chunks().0[at]);
        self.seal = self.chain.add(&head[..12]);
        if self.seal != word(3) {
            return Err(Refusal::Damaged(self.at));
        }
        self.at += HEAD;
        Ok([0, 1, 2].map(word))
    }

    /// The next frame, or `None` at the end. `limit` gives the longest body for a kind.
    pub(super) fn next(&mut self, limit: fn(u32) -> u64) -> Result<Option<Frame<'_>>, Refusal> {
        let mut head = [0; HEAD as usize];
        self.need(HEAD)?;
        self.from.read_exact(&mut head)?;
        let [kind, len, checksum] = self.check(head)?;
        within("bytes in one frame", len.into(), limit(kind))?;
        // Before any memory is taken, so that a short file cannot ask for much.
        self.need(len.into())?;
        self.body.resize(len as usize, 0);
        self.from.read_exact(&mut self.body)?;
        let body_at = self.at;
        if hash(&self.body) != checksum {
            return Err(Refusal::Damaged(body_at));
        }
        self.at += u64::from(len);
        if kind == END {
            return within("bytes after its end", self.len - body_at, 0).map(|()| None);
        }
        Ok(Some(Frame { kind, body: &self.body, body_at, checksum }))
    }
}

/// A body that is being put together.
#[derive(Default)]
pub(super) struct Body(pub(super) Vec<u8>);

impl Body {
    pub(super) fn u32s(mut self, values: &[u32]) -> Self {
        self.0.extend(values.iter().flat_map(|value| value.to_le_bytes()));
        self
    }

    pub(super) fn u64s(mut self, values: &[u64]) -> Self {
        self.0.extend(values.iter().flat_map(|value| value.to_le_bytes()));
        self
    }

    pub(super) fn counted(self, bytes: impl AsRef<[u8]>) -> Self {
        self.u32s(&[bytes.as_ref().len() as u32]).rest(bytes.as_ref())
    }

    pub(super) fn rest(mut self, bytes: &[u8]) -> Self {
        self.0.extend_from_slice(bytes);
        self
    }
}

/// What is left of a body that is being taken apart.
pub(super) struct Fields<'a>(pub(super) &'a [u8]);

impl<'a> Fields<'a> {
    const SHORT: Refusal = Refusal::Malformed("a frame is too short for its fields");

    pub(super) fn u32(&mut self) -> Result<u32, Refusal> {
        let (bytes, rest) = self.0.split_first_chunk().ok_or(Self::SHORT)?;
        self.0 = rest;
        Ok(u32::from_le_bytes(*bytes))
    }

    pub(super) fn u64(&mut self) -> Result<u64, Refusal> {
        Ok(u64::from(self.u32()?) | u64::from(self.u32()?) << 32)
    }

    pub(super) fn counted(&mut self) -> Result<&'a [u8], Refusal> {
        let len = self.u32()? as usize;
        self.0.split_off(..len).ok_or(Self::SHORT)
    }

    pub(super) fn c_string(&mut self) -> Result<CString, Refusal> {
        CString::new(self.counted()?).or(Err(Refusal::Malformed("a name has a zero byte")))
    }

    pub(super) fn text(&mut self) -> Result<String, Refusal> {
        String::from_utf8(self.counted()?.to_vec())
            .or(Err(Refusal::Malformed("a text is not UTF-8")))
    }
}
