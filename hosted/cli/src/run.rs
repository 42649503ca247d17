//! `outboard run`: becomes the program, so that its streams, signals and exit status are its own.

use crate::library::{LIBRARY, MALLOC, check_searchable, link_folder};
use crate::status::{OUR_FAILURE, cannot_run, complain};
use anyhow::{Result, bail};
use outboard_engine::say;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

pub(crate) fn run(command: &[OsString]) -> ExitCode {
    let error = match prepare(command, false) {
        Ok(mut prepared) => prepared.exec(),
        Err(error) => return complain(&error, OUR_FAILURE),
    };
    cannot_run(&command[0], &error)
}

/// The command, set up so that the loader gives it Outboard, and perhaps the wrapper of `malloc`.
pub(crate) fn prepare(command: &[OsString], wraps_malloc: bool) -> Result<Command> {
    if locate(&command[0]).is_some_and(|program| gains_privileges(&program)) {
        bail!(
            "{} is set-user-ID or set-group-ID, so the loader would ignore Outboard and use the stock runtime",
            command[0].display()
        );
    }
    let folder = link_folder()?;
    check_searchable(&folder)?;
    // The search path serves programs on machines with no stock runtime. An RPATH is searched before
    // it, so the library is preloaded too: its symbols then win even if the stock one is loaded.
    let preload = |name: &str| match folder.as_os_str().as_bytes().contains(&b' ') {
        true => OsString::from(name),
        false => folder.join(name).into(),
    };
    let has_wrapper = wraps_malloc && folder.join(MALLOC).exists();
    if wraps_malloc && !has_wrapper {
        say(format_args!(
            "warning: the host's allocations are not checked, because {MALLOC} is not beside {LIBRARY}"
        ));
    }
    // The wrapper is first, to stand in front of an allocator that the user preloads. The library is
    // last, because sanitizers and tools that wrap the runtime must come before it.
    let wrapper = has_wrapper.then(|| preload(MALLOC));
    let preloads = joined([wrapper, std::env::var_os("LD_PRELOAD"), Some(preload(LIBRARY))]);
    let mut prepared = Command::new(&command[0]);
    prepared.args(&command[1..]);
    prepared
        .env("LD_LIBRARY_PATH", joined([Some(folder.into()), std::env::var_os("LD_LIBRARY_PATH")]));
    prepared.env("LD_PRELOAD", preloads);
    // AddressSanitizer's shared library refuses to start behind any preloaded one, for fear that it
    // defines `malloc`. Ours pass its calls on. The user's own options come later, and so win.
    let any_order = Some("verify_asan_link_order=0".into());
    prepared.env("ASAN_OPTIONS", joined([any_order, std::env::var_os("ASAN_OPTIONS")]));
    Ok(prepared)
}

fn joined<const COUNT: usize>(parts: [Option<OsString>; COUNT]) -> OsString {
    parts
        .into_iter()
        .flatten()
        .filter(|part| !part.is_empty())
        .collect::<Vec<_>>()
        .join(OsStr::new(":"))
}

fn locate(program: &OsStr) -> Option<PathBuf> {
    if program.as_bytes().contains(&b'/') {
        return Some(program.into());
    }
    std::env::split_paths(&std::env::var_os("PATH")?)
        .map(|folder| folder.join(program))
        .find(|path| path.is_file())
}

fn gains_privileges(program: &Path) -> bool {
    let (user, group) = (rustix::process::getuid().as_raw(), rustix::process::getgid().as_raw());
    program.metadata().is_ok_and(|file| {
        file.mode() & libc::S_ISUID != 0 && file.uid() != user
            || file.mode() & libc::S_ISGID != 0 && file.gid() != group
    })
}
