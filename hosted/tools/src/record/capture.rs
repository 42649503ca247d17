//! Writes one recording: its input before the kernel, so that a kernel that crashes still leaves
//! one, and its output afterwards.

use super::foreign::Search;
use super::format::{HOST_SETTINGS, INPUT, Label, OUTPUT, PIECE, Region, Sort, Subject};
use super::layout::Layout;
use super::memory::{Peephole, words};
use super::pieces::Pieces;
use super::writer::Writer;
use crate::{AtomicFile, Progress, own_path};
use outboard_engine::Device;
use std::collections::HashSet;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

pub(super) type Result<T> = core::result::Result<T, Box<dyn core::error::Error>>;

/// What goes into a recording.
pub(super) struct Contents<'a> {
    pub(super) subject: Subject,
    pub(super) image: &'a [u8],
    pub(super) layout: &'a Layout,
    pub(super) allocations: Vec<Region>,
    pub(super) labels: Vec<Label>,
}

/// A recording whose input has been written.
pub(super) struct Capture {
    pub(super) name: String,
    pub(super) folder: PathBuf,
    pub(super) notes: Vec<String>,
    regions: Vec<Region>,
    peephole: Peephole<'static>,
    before: Pieces,
    seal: u32,
}

fn total(regions: &[Region]) -> u64 {
    regions.iter().map(Region::recorded_len).sum()
}

/// A name that any shell and file system takes as it is.
fn folder_name(kernel: &str) -> String {
    let parts = kernel
        .split(|c: char| !c.is_ascii_alphanumeric() && c != '_')
        .filter(|part| !part.is_empty());
    let name = parts.collect::<Vec<_>>().join("-");
    match name.len() {
        0 => "kernel".to_owned(),
        1..=100 => name,
        // The end has the line of a region.
        len => format!("{}-{}", &name[..80], &name[len - 19..]),
    }
}

/// Gives a finished draft the first name that is free. A folder is never renamed over one that holds
/// anything, so processes need not agree among themselves, and no earlier recording is lost.
fn publish(draft: &Path, wanted: &Path) -> io::Result<PathBuf> {
    use ErrorKind::{AlreadyExists, DirectoryNotEmpty, NotADirectory};
    let mut path = wanted.to_owned();
    for number in 2u64.. {
        match std::fs::rename(draft, &path) {
            Err(error)
                if matches!(error.kind(), AlreadyExists | DirectoryNotEmpty | NotADirectory) => {}
            renamed => return renamed.map(|()| path),
        }
        path = wanted.with_added_extension(number.to_string());
    }
    Err(AlreadyExists.into())
}

impl Capture {
    /// # Safety
    ///
    /// The recorder has exclusive use of `device` for as long as the capture lives, and `contents`
    /// were listed during that use.
    pub(super) unsafe fn begin(
        device: &'static Device,
        within: &Path,
        contents: Contents<'_>,
    ) -> Result<Self> {
        let Contents { subject, image, layout, allocations: mut regions, labels } = contents;
        std::fs::create_dir_all(within)?;
        let draft = tempfile::Builder::new().prefix(".outboard-").tempdir_in(within)?;
        let mut writer =
            Writer::input(AtomicFile::create(&draft.path().join(INPUT))?, &subject, image)?;

        let mut notes = layout.notes.clone();
        let fixed = layout.extent.map_or_else(
            || layout.variables.iter().map(|it| it.span).collect(),
            |extent| vec![extent],
        );
        let mut search = Search::new(device, regions.iter().map(|it| it.span).chain(fixed));
        regions.extend_from_slice(&layout.variables);
        // This visits every word, and does not stop at the first stray, because the search also
        // collects foreign allocations.
        let strays = words(&subject.arguments).filter(|&word| search.argument(word)).count();
        if strays != 0 || device.ledger().table.uses_host_memory() {
            notes.push(
                "the kernel can reach the program's host memory, which is not recorded".into(),
            );
        }

        let mut peephole = Peephole::new(device)?;
        let mut progress =
            Progress::new(format_args!("recording {}", subject.name), total(&regions));
        // These lead to code and constants, which a replay has from the image.
        let linked: HashSet<_> = layout.links.iter().map(|link| link.value).collect();
        let (mut number, mut done) = (0, 0);
        loop {
            regions.append(&mut search.found);
            let Some(region) = regions.get(number) else { break };
            writer.region(region)?;
            let store = |offset, piece: &[u8]| -> Result<()> {
                progress.reach(done + offset);
                if piece == &[0; PIECE][..piece.len()] {
                    return Ok(());
                }
                match region.sort {
                    Sort::Scratch => {}
                    Sort::Variable => words(piece)
                        .filter(|word| !linked.contains(word))
                        .for_each(|word| search.stored(word)),
                    _ => words(piece).for_each(|word| search.stored(word)),
                }
                Ok(writer.piece(number, offset, piece)?)
            };
            // SAFETY: the caller's promise covers our own regions, and the driver has just
            // confirmed that each foreign one exists.
            unsafe { peephole.read(region, store) }?;
            (number, done) = (number + 1, done + region.recorded_len());
        }
        writer.links(&layout.links)?;
        layout.libraries.iter().try_for_each(|library| writer.library(library))?;
        for name in HOST_SETTINGS.into_iter().filter(|_| device.facts().runs_on_host) {
            std::env::var(name).map_or(Ok(()), |value| writer.setting(name, &value))?;
        }
        labels.iter().try_for_each(|label| writer.label(label))?;
        notes.iter().try_for_each(|note| writer.note(note))?;
        let (file, seal, stored) = writer.end()?;
        file.commit()?;

        let before = Pieces { file: File::open(draft.path().join(INPUT))?, stored };
        let name = own_path(Path::new(&folder_name(&subject.name)));
        let folder = publish(draft.path(), &within.join(name))?;
        let _ = draft.keep();
        Ok(Self { name: subject.name, folder, notes, regions, peephole, before, seal })
    }

    /// Bytes of memory in it.
    pub(super) fn size(&self) -> u64 {
        total(&self.regions)
    }

    /// Writes the pieces that are no longer as they were.
    pub(super) fn finish(&mut self) -> Result<()> {
        let mut writer = Writer::output(AtomicFile::create(&self.folder.join(OUTPUT))?, self.seal)?;
        let mut progress =
            Progress::new(format_args!("recording the output of {}", self.name), self.size());
        let (mut earlier, mut done) = (vec![0; PIECE], 0);
        for (number, region) in
            self.regions.iter().enumerate().filter(|(_, it)| it.sort != Sort::Scratch)
        {
            let store = |offset, piece: &[u8]| -> Result<()> {
                progress.reach(done + offset);
                let earlier = &mut earlier[..piece.len()];
                if !self.before.read(number, offset, earlier)? {
                    earlier.fill(0);
                }
                if piece == earlier { Ok(()) } else { Ok(writer.piece(number, offset, piece)?) }
            };
            // SAFETY: the promise made to `begin`.
            unsafe { self.peephole.read(region, store) }?;
            done += region.span.len();
        }
        Ok(writer.end()?.0.commit()?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_kernel_gets_a_plain_folder_name() {
        let names =
            ["main:12", "void a::b<int>(int*):7", "../..", "main._omp_fn.0"].map(folder_name);
        assert_eq!(names, ["main-12", "void-a-b-int-int-7", "kernel", "main-_omp_fn-0"]);
        let long = folder_name(&format!("{}:345", "é_x".repeat(200)));
        assert!(long.len() == 100 && long.ends_with("-345"), "{long}");
    }
}
