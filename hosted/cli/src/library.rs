//! Finds or unpacks `liboutboard.so`, and keeps a folder of links to it under the names that programs
//! ask for. Every step is safe when many processes take it at once, also on different machines.

use anyhow::{Context, Result, anyhow, bail, ensure};
use outboard_engine::folders::{cache_folder, private_folder, spare_folders};
use outboard_engine::llvm_releases::LlvmRelease;
use rustix::fs::{StatVfs, StatVfsMountFlags};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{ErrorKind, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

pub(crate) const LIBRARY: &str = "liboutboard.so";
/// What `outboard check` preloads. It lies beside the library, and so is in the folder of links too.
pub(crate) const MALLOC: &str = "liboutboard_malloc.so";
const GCC_PLUGIN: &str = "libgomp-plugin-nvptx.so.1";

/// The folder that holds the library under each of its names.
pub(crate) fn link_folder() -> Result<PathBuf> {
    if let Some(carried) = &outboard_carrier::LIBRARY {
        return in_cache(carried.digest, |folder| {
            unpack(carried.bytes, folder, LIBRARY)?;
            unpack(carried.malloc, folder, MALLOC)?;
            make_links(folder, Path::new(LIBRARY))
        });
    }
    let command = std::env::current_exe().context("cannot tell where this command is")?;
    let built = command.with_file_name(LIBRARY);
    let packaged = command.with_file_name("../lib/outboard").canonicalize();
    let (folder, target) = match packaged {
        _ if built.exists() => {
            (built.with_file_name("outboard-lib"), Path::new("..").join(LIBRARY))
        }
        Ok(folder) if folder.join(LIBRARY).exists() => (folder, LIBRARY.into()),
        _ => bail!(
            "{} is missing; `cargo build --release` builds it beside this command",
            built.display()
        ),
    };
    let made = std::fs::create_dir_all(&folder).map_err(Into::into);
    if made.and_then(|()| make_links(&folder, &target)).is_ok() {
        return Ok(folder);
    }
    let library = if built.exists() { built } else { folder.join(LIBRARY) };
    let mut hasher = DefaultHasher::new();
    library.hash(&mut hasher);
    in_cache(hasher.finish(), |folder| make_links(folder, &library))
}

/// The first of the user's own folders that `fill` succeeds in.
fn in_cache(digest: u64, fill: impl Fn(&Path) -> Result<()>) -> Result<PathBuf> {
    let mut reasons = String::new();
    for cache in cache_folder().into_iter().chain(spare_folders()) {
        let prepare = || {
            let folder = private_folder(&cache.join(format!("lib-{digest:016x}")))?;
            check_searchable(&folder)?;
            ensure!(allows_code(&folder), "its file system is mounted with noexec");
            fill(&folder).map(|()| folder)
        };
        match prepare() {
            Ok(folder) => return Ok(folder),
            Err(error) => reasons += &format!("\n    {}: {error:#}", cache.display()),
        }
    }
    bail!("there is nowhere to put {LIBRARY}; set XDG_CACHE_HOME to a folder of your own:{reasons}")
}

/// Refuses a folder that cannot be named in `LD_LIBRARY_PATH`.
pub(crate) fn check_searchable(folder: &Path) -> Result<()> {
    ensure!(
        !folder.as_os_str().as_bytes().iter().any(|byte| b":;$".contains(byte)),
        "the loader cannot search {}, because of a `:`, `;` or `$` in it",
        folder.display()
    );
    Ok(())
}

fn allows_code(folder: &Path) -> bool {
    let forbids_it = |about: StatVfs| about.f_flag.contains(StatVfsMountFlags::NOEXEC);
    !rustix::fs::statvfs(folder).is_ok_and(forbids_it)
}

/// The library appears whole or not at all. A good copy is never replaced: on a network file system
/// that would take it away from the processes that other machines are running on it.
fn unpack(bytes: &[u8], folder: &Path, name: &str) -> Result<()> {
    let path = folder.join(name);
    let is_good = || std::fs::read(&path).is_ok_and(|found| found == bytes);
    if is_good() {
        return Ok(());
    }
    let mut draft =
        tempfile::NamedTempFile::new_in(folder).map_err(|error| anyhow!(error.kind()))?;
    draft.as_file_mut().write_all(bytes)?;
    draft.as_file().sync_all()?;
    if let Err(taken) = draft.persist_noclobber(&path)
        && !is_good()
    {
        taken.file.persist(&path).map_err(|failed| failed.error)?;
    }
    Ok(())
}

fn make_links(folder: &Path, target: &Path) -> Result<()> {
    let names =
        [LIBRARY, GCC_PLUGIN].map(String::from).into_iter().chain(LlvmRelease::library_names());
    let links = names.map(|name| (name, target.to_owned()));
    let links = links.chain([(MALLOC.to_owned(), target.with_file_name(MALLOC))]);
    for (name, target) in links.filter(|(name, target)| Path::new(name) != target) {
        let link = folder.join(name);
        match std::os::unix::fs::symlink(&target, &link) {
            Err(_) if std::fs::read_link(&link).is_ok_and(|existing| existing == target) => {}
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                bail!("{} is not our link; remove it", link.display())
            }
            other => other?,
        }
    }
    Ok(())
}
