//! The driver suite, for a driver written in C.

use crate::driver::Foreign;
use crate::programs::array_of;
use crate::status::*;
use crate::table::OutboardDriver;
use core::ffi::{c_char, c_void};
use outboard_core::driver::DriverError;
use outboard_driver_suite::{Target, Verdict};

/// What `outboard_test_driver` needs. Its functions are given the table's `context`.
#[repr(C)]
pub struct OutboardTest {
    /// At least 16 KiB of host memory that the device's DMA can reach.
    pub memory: *mut c_void,
    pub size: usize,
    /// A clock, which may wrap.
    pub milliseconds: Option<unsafe extern "C" fn(context: *mut c_void) -> u32>,
    /// Prints a piece of the report, which has a line for each check. The text does not end in a
    /// zero byte. It may be null.
    pub write: Option<unsafe extern "C" fn(context: *mut c_void, text: *const c_char, len: usize)>,
    /// An image with the suite's kernels, or null to skip the checks of programs.
    pub image: *const c_void,
    pub image_len: usize,
    /// How many checks ended each way. The suite sets these.
    pub passed: u32,
    pub skipped: u32,
    pub failed: u32,
}

/// Formatting could panic, so the report is put together by hand.
struct Report<'a>(&'a dyn Fn(&[u8]));

impl Report<'_> {
    fn text(&self, text: &str) -> &Self {
        self.0(text.as_bytes());
        self
    }

    fn number(&self, number: u32) -> &Self {
        if number >= 10 {
            self.number(number / 10);
        }
        self.0(&[b'0' + (number % 10) as u8]);
        self
    }

    fn line(&self, name: &str, verdict: &Verdict) {
        self.text(name);
        match verdict {
            Verdict::Passed => _ = self.text(": passed"),
            Verdict::Skipped(reason) => _ = self.text(": skipped: ").text(reason),
            Verdict::Failed(fault) => {
                self.text(": FAILED at ").text(fault.file).text(":").number(fault.line);
                self.text(": ").text(fault.what);
                if let Some(byte) = fault.byte {
                    self.text(", from byte ").number(byte);
                }
                if let Some(DriverError { call, code, .. }) = fault.error {
                    self.text(": ").text(call).text(" returned ");
                    self.text(if code < 0 { "-" } else { "" }).number(code.unsigned_abs());
                }
            }
        }
        self.text("\n");
    }
}

/// Checks a driver against the contract, on the machine that this runs on. No device may be using
/// the driver meanwhile. Returns `OUTBOARD_TEST_FAILED` if any check fails. Events are not checked.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn outboard_test_driver(
    driver: Option<&OutboardDriver>,
    test: Option<&mut OutboardTest>,
) -> OutboardStatus {
    status_of(|| {
        let (table, test) = driver.zip(test).ok_or(BAD_ARGUMENT)?;
        // The suite's checks of events record them, which this library leaves to the program.
        let table = &OutboardDriver { create_event: None, destroy_event: None, ..*table };
        let (driver, write) = (Foreign::new(table)?, test.write);
        let clock = test.milliseconds.filter(|_| !test.memory.is_null()).ok_or(BAD_ARGUMENT)?;
        if test.size < 16 << 10 {
            return Err(Failed(OUTBOARD_BAD_SIZE));
        }
        // The closures borrow all of `driver`, which unlike its `context` can be shared.
        let driver = &driver;
        // SAFETY: the caller vouches for the function.
        let milliseconds = move || unsafe { clock(driver.context()) };
        let relax = move || driver.relax();
        let print = |text: &[u8]| {
            if let Some(write) = write {
                // SAFETY: as above.
                unsafe { write(table.context, text.as_ptr().cast(), text.len()) }
            }
        };
        let mut target = Target::new(driver, &milliseconds);
        target.relax = &relax;
        // SAFETY: the caller vouches for the image and for the memory, which is zeroed first.
        let memory = unsafe {
            target.image =
                Some(array_of(test.image.cast(), test.image_len)?).filter(|it| !it.is_empty());
            test.memory.cast::<u8>().write_bytes(0, test.size);
            core::slice::from_raw_parts_mut(test.memory.cast(), test.size)
        };
        let summary = target.run(memory, &mut |name, verdict| {
            Report(&print).line(name, verdict);
        });
        (test.passed, test.skipped, test.failed) =
            (summary.passed, summary.skipped, summary.failed);
        if test.failed == 0 { Ok(()) } else { Err(Failed(OUTBOARD_TEST_FAILED)) }
    })
}
