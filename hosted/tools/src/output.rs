//! Names and writes result files so that the processes of one job do not overwrite each other's.

use std::ffi::OsString;
use std::fs::{File, Metadata, Permissions};
use std::io::{self, BufWriter, Write};
use std::os::fd::AsFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use tempfile::NamedTempFile;

const NOT_PLAIN: &str = "it is not a plain file";

/// This process's rank in its job, as its launcher tells.
pub fn rank() -> Option<u32> {
    let number = |name| std::env::var(name).ok()?.parse::<u32>().ok();
    let mpi =
        ["OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "MV2_COMM_WORLD_RANK", "PALS_RANKID"];
    // Slurm sets `SLURM_PROCID` for a batch script too, but only a job step is a rank.
    let slurm =
        || number("SLURM_STEP_NUM_TASKS").filter(|&tasks| tasks > 1).and(number("SLURM_PROCID"));
    mpi.into_iter().find_map(number).or_else(slurm)
}

/// This process's version of a path that the user gave. `%p` becomes the process id. If there is no
/// `%p` and the process has a rank, `.rankN` goes in front of the extension.
pub fn own_path(given: &Path) -> PathBuf {
    path_for(given, std::process::id(), rank())
}

fn path_for(given: &Path, process: u32, rank: Option<u32>) -> PathBuf {
    let bytes = given.as_os_str().as_bytes();
    if let Some(at) = bytes.windows(2).position(|pair| pair == b"%p") {
        let id = process.to_string();
        return OsString::from_vec([&bytes[..at], id.as_bytes(), &bytes[at + 2..]].concat()).into();
    }
    let (Some(rank), Some(stem)) = (rank, given.file_stem()) else { return given.to_owned() };
    let mut path = given.with_file_name(stem).with_added_extension(format!("rank{rank}"));
    path.add_extension(given.extension().unwrap_or_default());
    path
}

/// Whether this process's standard output or error goes to it.
fn is_a_stream(file: &Metadata) -> bool {
    let streams =
        [io::stdout().as_fd().try_clone_to_owned(), io::stderr().as_fd().try_clone_to_owned()];
    let mut streams =
        streams.into_iter().flatten().flat_map(|stream| File::from(stream).metadata());
    streams.any(|stream| (stream.dev(), stream.ino()) == (file.dev(), file.ino()))
}

/// The file that opening `path` for writing would write: links are followed, also to a file that
/// does not exist yet.
pub fn destination(path: &Path) -> io::Result<PathBuf> {
    let mut path = std::path::absolute(path)?;
    // The kernel refuses a circle of links, so this ends.
    while !path.try_exists()? {
        let (Some(folder), Some(name)) = (path.parent(), path.file_name()) else { break };
        if path.as_os_str().as_bytes().ends_with(b"/") {
            return Err(io::Error::other(NOT_PLAIN));
        }
        match path.read_link() {
            Ok(target) => path = folder.join(target),
            Err(_) => return Ok(folder.canonicalize()?.join(name)),
        }
    }
    // A link to a pipe has no path to give.
    Ok(path.canonicalize().unwrap_or(path))
}

/// A file that appears whole, when it is committed, or not at all.
pub struct AtomicFile {
    draft: BufWriter<NamedTempFile>,
    path: PathBuf,
}

impl AtomicFile {
    /// Starts a draft beside `path`, which must be new or a plain file.
    pub fn create(path: &Path) -> io::Result<Self> {
        let path = destination(path)?;
        let old = path.metadata().ok();
        // Renaming must never replace a device such as /dev/null.
        let folder = path.parent().filter(|_| old.as_ref().is_none_or(Metadata::is_file));
        let folder = folder.ok_or_else(|| io::Error::other(NOT_PLAIN))?;
        if old.as_ref().is_some_and(is_a_stream) {
            return Err(io::Error::other("the program's own output goes there, and would be lost"));
        }
        // The draft's own name would only confuse the message.
        let draft = tempfile::Builder::new()
            .prefix(".outboard-")
            .permissions(Permissions::from_mode(old.map_or(0o666, |old| old.mode() & 0o666)))
            .tempfile_in(folder)
            .map_err(|error| io::Error::from(error.kind()))?;
        Ok(Self { draft: BufWriter::with_capacity(1 << 16, draft), path })
    }

    /// Puts it in place of whatever was there.
    pub fn commit(self) -> io::Result<()> {
        self.draft.into_inner()?.persist(self.path).map(drop).map_err(|failed| failed.error)
    }
}

impl Write for AtomicFile {
    #[inline]
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.draft.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.draft.flush()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranks_and_processes_get_their_own_names() {
        for (given, rank, own) in [
            ("a/t.json", None, "a/t.json"),
            ("a.b/t.x.json", Some(3), "a.b/t.x.rank3.json"),
            ("t", Some(0), "t.rank0"),
            ("t-%p.json", Some(3), "t-41.json"),
        ] {
            assert_eq!(path_for(Path::new(given), 41, rank), Path::new(own));
        }
    }

    #[test]
    fn a_file_is_replaced_only_by_a_commit_and_only_if_it_is_plain() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("out");
        for (text, commit) in [("kept", true), ("dropped", false)] {
            let mut file = AtomicFile::create(&path).unwrap();
            file.write_all(text.as_bytes()).unwrap();
            if commit {
                file.commit().unwrap();
            }
        }
        assert_eq!(std::fs::read_to_string(&path).unwrap(), "kept");
        assert_eq!(folder.path().read_dir().unwrap().count(), 1);
        assert!(AtomicFile::create(folder.path()).is_err());
        assert!(AtomicFile::create(&folder.path().join("new/")).is_err());
    }

    #[test]
    fn links_are_written_through_also_if_they_dangle() {
        let folder = tempfile::tempdir().unwrap();
        let at = |name| folder.path().join(name);
        std::fs::create_dir(at("sub")).unwrap();
        let links = [
            ("first", "sub/second"),
            ("sub/second", "file"),
            ("circle", "circle"),
            ("lost", "absent/file"),
        ];
        for (link, target) in links {
            std::os::unix::fs::symlink(target, at(link)).unwrap();
        }
        for text in ["made", "replaced"] {
            assert_eq!(
                destination(&at("first")).unwrap(),
                destination(&at("sub/../sub/file")).unwrap()
            );
            let mut file = AtomicFile::create(&at("first")).unwrap();
            file.write_all(text.as_bytes()).unwrap();
            file.commit().unwrap();
            assert_eq!(std::fs::read_to_string(at("sub/file")).unwrap(), text);
        }
        assert!(["circle", "lost"].iter().all(|link| AtomicFile::create(&at(link)).is_err()));
        assert!(links.iter().all(|(link, _)| at(link).is_symlink()));
    }
}
