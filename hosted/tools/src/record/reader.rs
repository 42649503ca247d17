//! Reads the two files of a recording, and checks all of them before anything is used.

use super::format::{
    HOST_SETTINGS, Label, Link, Region, Result, Sort, Subject, Tally, ensure, kind, longest_body,
    span,
};
use super::frames::{Fields, Frame, FrameReader, Refusal};
use super::pieces::Pieces;
use outboard_core::Span;
use std::ffi::CString;
use std::fs::File;
use std::io::BufReader;
use std::path::Path;

fn frames_of(path: &Path) -> Result<(FrameReader<BufReader<File>>, Pieces)> {
    // Opening a pipe could wait for ever.
    if !path.metadata()?.is_file() {
        return Err(Refusal::Foreign);
    }
    let file = File::open(path)?;
    let len = file.metadata()?.len();
    let pieces = Pieces { file: file.try_clone()?, stored: Vec::new() };
    Ok((FrameReader::new(BufReader::new(file), len)?, pieces))
}

/// The body of the next frame, which must be of this kind.
fn expect<'a>(
    frames: &'a mut FrameReader<BufReader<File>>,
    wanted: u32,
    otherwise: &'static str,
) -> Result<&'a [u8]> {
    let frame = frames.next(longest_body)?.filter(|frame| frame.kind == wanted);
    frame.map(|frame| frame.body).ok_or(Refusal::Malformed(otherwise))
}

/// A recording's input, all of which has been checked.
pub struct Recording {
    /// The launch.
    pub subject: Subject,
    /// The image, as the driver was given it.
    pub image: Vec<u8>,
    /// The memory, in the order of its numbers.
    pub regions: Vec<Region>,
    /// The words that the loader may have made.
    pub links: Vec<Link>,
    /// Names for the memory.
    pub labels: Vec<Label>,
    /// What the recorder knew to be missing.
    pub notes: Vec<String>,
    /// The host's libraries that an image for the CPU device takes symbols from.
    pub libraries: Vec<CString>,
    /// The settings of the host's OpenMP runtime, for a kernel of the CPU device.
    pub settings: Vec<(&'static str, CString)>,
    /// The memory before the launch. A piece that is absent is all zeros.
    pub before: Pieces,
    seal: u32,
}

impl Recording {
    /// Reads and checks the [`INPUT`](super::format::INPUT) file at `path`, telling `progress` how far it has come.
    pub fn open(path: &Path, progress: &mut dyn FnMut(u64)) -> Result<Self> {
        let (mut frames, before) = frames_of(path)?;
        let subject = expect(&mut frames, kind::LAUNCH, "it does not start with a launch")?;
        let subject = Subject::decode(&mut Fields(subject))?;
        let image = expect(&mut frames, kind::IMAGE, "it has no image")?.to_vec();
        let (regions, links, labels, notes, libraries, settings) = Default::default();
        let mut this = Self {
            subject,
            image,
            regions,
            links,
            labels,
            notes,
            libraries,
            settings,
            before,
            seal: 0,
        };
        let mut tally = Tally::default();
        while let Some(frame) = frames.next(longest_body)? {
            progress(frame.body_at);
            this.add(&frame, &mut tally)?;
        }
        this.seal = frames.seal;
        this.check_places().map(|()| this)
    }

    fn add(&mut self, frame: &Frame<'_>, tally: &mut Tally) -> Result<()> {
        let fields = &mut Fields(frame.body);
        match frame.kind {
            kind::REGION => {
                let region = Region::decode(fields)?;
                tally.add(&region)?;
                self.regions.push(region);
            }
            kind::PIECE => self.before.note(frame, &self.regions)?,
            kind::LINKS => {
                while !fields.0.is_empty() {
                    self.links.push(Link { address: fields.u64()?, value: fields.u64()? });
                }
            }
            kind::LABEL => self
                .labels
                .push(Label { span: span(fields.u64()?, fields.u64()?)?, name: fields.text()? }),
            kind::LIBRARY => self.libraries.push(fields.c_string()?),
            kind::SETTING => {
                let (name, value) = (fields.text()?, fields.c_string()?);
                let known = HOST_SETTINGS.into_iter().find(|&known| known == name);
                self.settings.extend(known.map(|name| (name, value)));
            }
            kind::NOTE => self.notes.push(fields.text()?),
            _ => frame.skip()?,
        }
        Ok(())
    }

    fn check_places(&self) -> Result<()> {
        let mut sorted: Vec<_> = self.regions.iter().collect();
        sorted.sort_unstable_by_key(|region| region.span.start());
        let disjoint = sorted.windows(2).all(|pair| pair[0].span.end() <= pair[1].span.start());
        ensure(disjoint, "two regions overlap")?;
        sorted.retain(|region| region.sort == Sort::Variable);
        let inside =
            |region: &&Region| self.subject.extent.is_none_or(|extent| extent.covers(region.span));
        ensure(sorted.iter().all(inside), "a variable is outside its image")?;
        let in_variable = |link: &Link| {
            let after = sorted.partition_point(|region| region.span.start() <= link.address);
            sorted[..after].last().zip(Span::new(link.address, 8)).is_some_and(|(region, word)| {
                region.span.covers(word) && (link.address - region.span.start()).is_multiple_of(8)
            })
        };
        ensure(self.links.iter().all(in_variable), "a link is not a word of a variable")
    }

    /// Reads and checks the [`OUTPUT`](super::format::OUTPUT) file at `path`. A piece that is absent did not change.
    pub fn open_output(&self, path: &Path, progress: &mut dyn FnMut(u64)) -> Result<Pieces> {
        let (mut frames, mut after) = frames_of(path)?;
        let seal =
            Fields(expect(&mut frames, kind::ANSWER, "it does not start as an output does")?)
                .u32()?;
        ensure(seal == self.seal, "it is the output of another input")?;
        while let Some(frame) = frames.next(longest_body)? {
            progress(frame.body_at);
            match frame.kind {
                kind::PIECE => after.note(&frame, &self.regions)?,
                _ => frame.skip()?,
            }
        }
        Ok(after)
    }
}
