//! Writes the two files of a recording.

use super::format::{Label, Link, PIECE, Region, Result, Subject, Tally, kind, longest_body};
use super::frames::{Body, FrameWriter, within};
use super::pieces::Stored;
use std::ffi::CStr;
use std::io::Write;

/// Writes one file of a recording. What a reader would refuse as oversized is refused here.
pub(super) struct Writer<W> {
    frames: FrameWriter<W>,
    tally: Tally,
    stored: Vec<Stored>,
}

impl<W: Write> Writer<W> {
    fn new(to: W) -> Result<Self> {
        Ok(Self { frames: FrameWriter::new(to)?, tally: Tally::default(), stored: Vec::new() })
    }

    pub(super) fn input(to: W, subject: &Subject, image: &[u8]) -> Result<Self> {
        let mut writer = Self::new(to)?;
        writer.frame(kind::LAUNCH, &subject.encode().0)?;
        writer.frame(kind::IMAGE, image).map(|_| writer)
    }

    /// The output for the input with this seal.
    pub(super) fn output(to: W, seal: u32) -> Result<Self> {
        let mut writer = Self::new(to)?;
        writer.frame(kind::ANSWER, &seal.to_le_bytes()).map(|_| writer)
    }

    pub(super) fn frame(&mut self, kind: u32, body: &[u8]) -> Result<u32> {
        within("bytes in one frame", body.len() as u64, longest_body(kind))?;
        Ok(self.frames.frame(kind, body)?)
    }

    pub(super) fn region(&mut self, region: &Region) -> Result<()> {
        self.tally.add(region)?;
        let body = Body::default().u64s(&[region.span.start(), region.span.len()]);
        self.frame(kind::REGION, &body.u32s(&[region.sort as u32]).counted(&region.name).0)
            .map(drop)
    }

    /// Pieces come in rising order, each after its region.
    pub(super) fn piece(&mut self, region: usize, offset: u64, bytes: &[u8]) -> Result<()> {
        let key = [region as u32, (offset / PIECE as u64) as u32];
        let body = Body::default().u32s(&key).rest(bytes).0;
        let checksum = self.frame(kind::PIECE, &body)?;
        self.stored.push(Stored { key, at: self.frames.at - body.len() as u64, checksum });
        Ok(())
    }

    pub(super) fn links(&mut self, links: &[Link]) -> Result<()> {
        links.chunks(4096).try_for_each(|some| {
            let add = |body: Body, link: &Link| body.u64s(&[link.address, link.value]);
            self.frame(kind::LINKS, &some.iter().fold(Body::default(), add).0).map(drop)
        })
    }

    pub(super) fn label(&mut self, Label { span, name }: &Label) -> Result<()> {
        let body = Body::default().u64s(&[span.start(), span.len()]).counted(name);
        self.frame(kind::LABEL, &body.0).map(drop)
    }

    pub(super) fn library(&mut self, path: &CStr) -> Result<()> {
        self.frame(kind::LIBRARY, &Body::default().counted(path.to_bytes()).0).map(drop)
    }

    pub(super) fn setting(&mut self, name: &str, value: &str) -> Result<()> {
        self.frame(kind::SETTING, &Body::default().counted(name).counted(value).0).map(drop)
    }

    pub(super) fn note(&mut self, text: &str) -> Result<()> {
        self.frame(kind::NOTE, &Body::default().counted(text).0).map(drop)
    }

    /// Returns the file, its seal and where its pieces are.
    pub(super) fn end(self) -> Result<(W, u32, Vec<Stored>)> {
        let (to, seal) = self.frames.end()?;
        Ok((to, seal, self.stored))
    }
}
