//! A library that has used a device is never finalised before the process is. Its finaliser would shut
//! CUDA down for everyone, and its threads would lose their code.

use libloading::os::unix::{Library, RTLD_NOW};

const RTLD_NOLOAD: i32 = 4;

#[test]
fn a_plugin_goes_only_if_it_has_used_no_device() {
    let path = std::env::current_exe().unwrap().with_file_name("liboutboard_unload_test.so");
    // SAFETY: the library is ours, and has this function.
    unsafe {
        let is_loaded = || Library::open(Some(&path), RTLD_NOW | RTLD_NOLOAD).is_ok();
        Library::new(&path).unwrap().close().unwrap();
        assert!(!is_loaded());
        for number in 1..3 {
            let plugin = Library::new(&path).unwrap();
            let round_trip = plugin.get::<extern "C" fn(u32) -> u32>(c"round_trip").unwrap();
            // On a thread of its own, since thread-local values would also keep it loaded.
            let round_trip = *round_trip;
            assert_eq!(std::thread::spawn(move || round_trip(number)).join().unwrap(), number);
            plugin.close().unwrap();
            assert!(is_loaded());
        }
    }
}
