//! Folders for what is cached between runs. That is code which we load, so nobody else may be able
//! to change it.

use crate::settings::path_setting;
use std::fs::{DirBuilder, Metadata};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

/// What root looks like from inside a container without privileges.
const UNMAPPED: u32 = 65534;

fn user() -> u32 {
    rustix::process::geteuid().as_raw()
}

fn absolute(name: &str) -> Option<PathBuf> {
    path_setting(name).filter(|path| path.is_absolute())
}

/// Our part of the user's cache. A set-user-ID program has none.
pub fn cache_folder() -> Option<PathBuf> {
    let cache = absolute("XDG_CACHE_HOME").or_else(|| Some(absolute("HOME")?.join(".cache")));
    Some(cache?.join("outboard"))
}

/// What can stand in for it on this machine, the best first.
pub fn spare_folders() -> Vec<PathBuf> {
    let temporary = absolute("TMPDIR").unwrap_or_else(|| "/tmp".into());
    let temporary = temporary.join(format!("outboard-{}", user()));
    let session = absolute("XDG_RUNTIME_DIR").map(|folder| folder.join("outboard"));
    std::iter::once(temporary).chain(session).collect()
}

/// Makes a folder that only the user can enter, or checks that nobody else can change the one that
/// is there. Returns its path without links, which others might redirect.
pub fn private_folder(folder: &Path) -> io::Result<PathBuf> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let folder = folder.canonicalize()?;
    let found = folder.metadata()?;
    if found.uid() != user() || found.mode() & 0o022 != 0 {
        return Err(io::Error::other("another user can write to it"));
    }
    for above in folder.ancestors().skip(1) {
        if !guards_its_entries(&above.metadata()?) {
            return Err(io::Error::other(format!("another user can change {}", above.display())));
        }
    }
    Ok(folder)
}

fn guards_its_entries(folder: &Metadata) -> bool {
    let writers = match folder.uid() {
        0 | UNMAPPED => 0o022,
        // Many systems give each user a group, and let it write all that the user makes.
        owner if owner == user() => 0o002,
        _ => return false,
    };
    folder.mode() & writers == 0 || folder.mode() & libc::S_ISVTX != 0
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::os::unix::fs::{PermissionsExt, symlink};

    #[test]
    fn a_folder_is_made_private_and_refused_if_others_could_change_or_replace_it() {
        let top = tempfile::tempdir().unwrap();
        let top = top.path().canonicalize().unwrap();
        let (above, folder) = (top.join("a"), top.join("a/b"));
        assert_eq!(private_folder(&folder).unwrap(), folder);
        assert_eq!([&above, &folder].map(|made| made.metadata().unwrap().mode() & 0o077), [0, 0]);
        symlink(&folder, top.join("link")).unwrap();
        assert_eq!(private_folder(&top.join("link")).unwrap(), folder);

        for (changed, mode, accepted) in [
            (&above, 0o777, false),
            (&above, 0o1777, true),
            (&folder, 0o770, false),
            (&folder, 0o1777, false),
            (&folder, 0o755, true),
        ] {
            std::fs::set_permissions(changed, PermissionsExt::from_mode(mode)).unwrap();
            assert_eq!(private_folder(&folder).is_ok(), accepted, "{changed:?} at {mode:o}");
        }
    }
}
