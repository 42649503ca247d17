//! Compiled images on disk. They are code that we run, so only a folder that is the user's alone
//! is used, and an entry counts only if it is whole.

use crate::folders::{cache_folder, private_folder};
use crate::report::say;
use crate::settings::settings;
use sha2::{Digest, Sha256};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

/// A file that holds a digest and then the image that has it.
pub(super) struct Entry {
    folder: PathBuf,
    name: String,
}

fn folder() -> Option<PathBuf> {
    let folder = settings().jit_cache.clone().or_else(|| Some(cache_folder()?.join("jit")));
    folder.filter(|_| settings().uses_jit_cache)
}

fn warn(folder: &Path, error: &io::Error) {
    say(format_args!("warning: compiled images are not cached in {}: {error}", folder.display()));
}

fn read_whole(path: &Path) -> Option<Vec<u8>> {
    let bytes = std::fs::read(path).ok()?;
    let (digest, image) = bytes.split_at_checked(Sha256::output_size())?;
    (Sha256::digest(image)[..] == *digest).then(|| image.to_vec())
}

impl Entry {
    /// Where the image that is made from these inputs belongs. `None` if there is no cache.
    pub(super) fn find(inputs: &[&[u8]], architecture: &str) -> Option<Self> {
        let folder = folder()?;
        let folder = private_folder(&folder).inspect_err(|error| warn(&folder, error)).ok()?;
        let add = |hasher: Sha256, input: &&[u8]| {
            hasher.chain_update(input.len().to_ne_bytes()).chain_update(input)
        };
        let start = Sha256::new_with_prefix(env!("CARGO_PKG_VERSION"));
        let digest = inputs.iter().fold(start, add).finalize();
        let digits: String = digest.iter().map(|byte| format!("{byte:02x}")).collect();
        Some(Self { folder, name: format!("{digits}.{architecture}") })
    }

    /// Where it belongs if it is made by this compiler.
    pub(super) fn made_by(&self, compiler: &str) -> Self {
        Self { folder: self.folder.clone(), name: format!("{}.{compiler}", self.name) }
    }

    pub(super) fn read(&self) -> Option<Vec<u8>> {
        read_whole(&self.folder.join(&self.name))
    }

    /// The image that was last written under any [`Entry::made_by`].
    pub(super) fn read_by_any(&self) -> Option<Vec<u8>> {
        let start = self.made_by("").name;
        let entries = self.folder.read_dir().ok()?.flatten();
        let mut entries: Vec<_> = entries
            .filter(|entry| entry.file_name().to_string_lossy().starts_with(&start))
            .collect();
        entries.sort_by_cached_key(|entry| entry.metadata().and_then(|it| it.modified()).ok());
        entries.iter().rev().find_map(|entry| read_whole(&entry.path()))
    }

    /// The entry appears whole or not at all, however many processes write it.
    pub(super) fn write(&self, image: &[u8]) {
        let written = tempfile::NamedTempFile::new_in(&self.folder).and_then(|mut file| {
            file.write_all(&Sha256::digest(image))?;
            file.write_all(image)?;
            Ok(file.persist(self.folder.join(&self.name))?)
        });
        if let Err(error) = written {
            warn(&self.folder, &error);
        }
    }
}
