//! Gives every setting the same text.

#![no_main]

use outboard_engine::settings::Settings;
use std::cell::RefCell;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let names = RefCell::new(Vec::new());
    let (settings, warnings) = Settings::read(&|name| {
        names.borrow_mut().push(name.to_owned());
        Some(OsStr::from_bytes(bytes).to_owned())
    });
    for warning in warnings {
        assert!(names.borrow().iter().any(|name| warning.starts_with(name)), "{warning}");
        assert!(!warning.contains('\n'), "{warning}");
    }
    assert!(settings.num_teams != Some(0) && settings.teams_thread_limit != Some(0));
});
