//! A device in the caller's storage.

use crate::driver::{Foreign, OutboardDriver};
use crate::status::*;
use core::ffi::c_void;
use core::ops::DerefMut;
use outboard_core::driver::Driver;
use outboard_core::executor::{Executor, Ledger, Shell, Tuning};
use outboard_core::mapping::Plan;
use outboard_core::storage::Fixed;
use spin::mutex::SpinMutex;

const fn setting(text: Option<&str>, default: usize) -> usize {
    let Some(text) = text else { return default };
    let Ok(value) = usize::from_str_radix(text, 10) else { panic!("a capacity is not a number") };
    value
}

const MANY: usize = setting(option_env!("OUTBOARD_MANY"), 64);
const FEW: usize = setting(option_env!("OUTBOARD_FEW"), 16);

pub(crate) type Records = Fixed<MANY, FEW>;

/// One device, behind spin locks: any thread may use it, but no interrupt handler.
///
/// Every function refuses a null pointer, and trusts any other. Addresses of host memory must be
/// valid until the work that names them has completed, and nothing may be freed or unpinned that
/// work still uses.
pub struct OutboardDevice {
    ledger: SpinMutex<Ledger<Records>>,
    /// Constructs take turns, so that none needs this much stack.
    pub(crate) plan: SpinMutex<Plan<Records>>,
    driver: Foreign,
    tuning: Tuning,
}

// SAFETY: it owns its ledger behind a lock.
unsafe impl Shell for OutboardDevice {
    type Storage = Records;

    fn driver(&self) -> &dyn Driver {
        &self.driver
    }

    fn ledger(&self) -> impl DerefMut<Target = Ledger<Records>> {
        self.ledger.lock()
    }

    fn tuning(&self) -> &Tuning {
        &self.tuning
    }
}

/// Runs `work` on a device that is not null.
pub(crate) fn on(
    device: Option<&OutboardDevice>,
    work: impl FnOnce(Executor<'_, OutboardDevice>) -> Result<(), Failed>,
) -> OutboardStatus {
    status_of(|| work(Executor::new(device.ok_or(BAD_ARGUMENT)?)))
}

/// The bytes that `outboard_init` needs. They depend on `OUTBOARD_MANY` and `OUTBOARD_FEW` in the
/// environment of the library's build.
#[unsafe(no_mangle)]
pub extern "C" fn outboard_storage_size() -> usize {
    size_of::<OutboardDevice>()
}

/// Makes a device in `storage`, which is aligned to 8 bytes and stays where it is. The table is
/// copied, and the driver is not called until the device is first used. Each queue packs small
/// copies in `staging_bytes` of `OUTBOARD_HOST` memory; 0 turns that off.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn outboard_init(
    storage: *mut c_void,
    size: usize,
    driver: Option<&OutboardDriver>,
    staging_bytes: u32,
    device: Option<&mut *mut OutboardDevice>,
) -> OutboardStatus {
    status_of(|| {
        let (driver, device) =
            driver.zip(device).filter(|_| !storage.is_null()).ok_or(BAD_ARGUMENT)?;
        let (driver, place) = (Foreign::new(driver)?, storage.cast::<OutboardDevice>());
        if size < size_of::<OutboardDevice>() {
            return Err(Failed(OUTBOARD_BAD_SIZE));
        }
        if !place.is_aligned() {
            return Err(Failed(OUTBOARD_BAD_ALIGNMENT));
        }
        let mut tuning = Tuning::DEFAULT;
        tuning.staging_bytes = staging_bytes;
        // SAFETY: the storage is the caller's to give, and large and aligned enough. Constants are
        // written field by field, so that nothing large passes through the stack.
        let made = unsafe {
            (&raw mut (*place).ledger).write(const { SpinMutex::new(Ledger::new()) });
            (&raw mut (*place).plan).write(const { SpinMutex::new(Plan::new()) });
            (&raw mut (*place).driver).write(driver);
            (&raw mut (*place).tuning).write(tuning);
            &*place
        };
        made.ledger().configure_for(made.driver.info());
        *device = place;
        Ok(())
    })
}

/// Releases everything on the device and closes it, and then reports the first failure. The next
/// use opens it again; or the storage may be put to other use. No other thread may be using it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn outboard_shut_down(device: Option<&OutboardDevice>) -> OutboardStatus {
    // SAFETY: the caller's promise.
    on(device, |executor| Ok(unsafe { executor.shut_down() }?))
}
