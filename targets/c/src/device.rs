//! A device in the caller's storage.

use crate::driver::Foreign;
use crate::lock::{HAS_OWN_LOCK, Locked};
use crate::plans::Plans;
use crate::records::Records;
use crate::status::*;
use crate::table::OutboardDriver;
use core::ffi::c_void;
use core::ops::DerefMut;
use outboard_core::driver::Driver;
use outboard_core::executor::{Executor, Ledger, Shell, Tuning};
use outboard_core::mapping::Plan;

/// One device. Any task may use it, but no interrupt handler.
///
/// Every function refuses a null pointer, and trusts any other. Addresses of host memory must be
/// valid until the work that names them has completed, and nothing may be freed or unpinned that
/// work still uses.
pub struct OutboardDevice {
    ledger: Locked<Ledger<Records>>,
    /// They lie behind this structure, in the rest of the storage.
    pub(crate) plans: Plans,
    pub(crate) driver: Foreign,
    tuning: Tuning,
}

const _: () = assert!(align_of::<Plan<Records>>() <= align_of::<OutboardDevice>());

// SAFETY: it owns its ledger behind a lock.
unsafe impl Shell for OutboardDevice {
    type Storage = Records;

    fn driver(&self) -> &dyn Driver {
        &self.driver
    }

    fn ledger(&self) -> impl DerefMut<Target = Ledger<Records>> {
        // SAFETY: the table was checked, and never changes.
        unsafe { self.ledger.lock(&self.driver.table) }
    }

    fn tuning(&self) -> &Tuning {
        &self.tuning
    }

    fn relax(&self, _: u32) {
        self.driver.relax();
    }

    fn milliseconds(&self) -> Option<u32> {
        let table = &self.driver.table;
        // SAFETY: the table's author vouches for it.
        table.milliseconds.map(|clock| unsafe { clock(table.context) })
    }
}

/// Runs `work` on a device that is not null.
pub(crate) fn on(
    device: Option<&OutboardDevice>,
    work: impl FnOnce(Executor<'_, OutboardDevice>) -> Result<(), Failed>,
) -> OutboardStatus {
    status_of(|| work(Executor::new(device.ok_or(BAD_ARGUMENT)?)))
}

/// The bytes of storage with which `tasks` tasks, up to 32, can be in `outboard_map_` calls at
/// once. More tasks than that take turns, and with 0 those calls are refused. The size depends on
/// the settings in the environment of the library's build.
#[unsafe(no_mangle)]
pub extern "C" fn outboard_storage_size_for(tasks: u32) -> usize {
    size_of::<OutboardDevice>() + tasks.min(Plans::MOST) as usize * Plans::BYTES_EACH
}

/// The same for one task.
#[unsafe(no_mangle)]
pub extern "C" fn outboard_storage_size() -> usize {
    outboard_storage_size_for(1)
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
        let (table, device) =
            driver.zip(device).filter(|_| !storage.is_null()).ok_or(BAD_ARGUMENT)?;
        let (driver, place) = (Foreign::new(table)?, storage.cast::<OutboardDevice>());
        if table.lock.is_none() && !HAS_OWN_LOCK {
            return Err(Failed(OUTBOARD_NEEDS_LOCK));
        }
        let rest =
            size.checked_sub(size_of::<OutboardDevice>()).ok_or(Failed(OUTBOARD_BAD_SIZE))?;
        if !place.is_aligned() {
            return Err(Failed(OUTBOARD_BAD_ALIGNMENT));
        }
        let mut tuning = Tuning::DEFAULT;
        tuning.staging_bytes = staging_bytes;
        tuning.timeout_ms = Some(table.timeout_ms).filter(|&timeout| timeout != 0);
        // SAFETY: the storage is the caller's to give, and large and aligned enough. It is written
        // field by field, so that nothing large passes through the stack. Nobody else knows of the
        // device yet, so it is configured without the lock, which may not work before tasks run.
        unsafe {
            (&raw mut (*place).ledger).write(const { Locked::new(Ledger::new()) });
            (*place).ledger.get_mut().configure_for(driver.info());
            (&raw mut (*place).plans).write(Plans::new(place.add(1).cast(), rest));
            (&raw mut (*place).driver).write(driver);
            (&raw mut (*place).tuning).write(tuning);
        }
        *device = place;
        Ok(())
    })
}

/// Releases everything on the device and closes it, and then reports the first failure. The next
/// use opens it again; or the storage may be put to other use. No other task may be using it. It
/// is refused while a queue is leased.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn outboard_shut_down(device: Option<&OutboardDevice>) -> OutboardStatus {
    // SAFETY: the caller's promise.
    on(device, |executor| Ok(unsafe { executor.shut_down() }?))
}

/// Like `outboard_shut_down`, but it also takes back leased queues and taken events, and stops
/// their work. Use it after a timeout, or after deleting a task that held a lease. No task may
/// be in a call for the device. Leases, buffers and programs from before are then stale.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn outboard_reset(device: Option<&OutboardDevice>) -> OutboardStatus {
    // SAFETY: the caller's promise.
    on(device, |executor| Ok(unsafe { executor.reset() }?))
}
