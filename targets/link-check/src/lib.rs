//! What the link checks share: a device whose driver the optimiser cannot see, and a panic handler
//! that cannot be linked.
#![no_std]

use core::ops::DerefMut;
use outboard_core::Result;
use outboard_core::driver::Driver;
use outboard_core::executor::{Executor, Ledger, Shell, Tuning};
use outboard_core::lock::CriticalSectionMutex;
use outboard_core::observe::Observer;

/// The storage that sizes are given for.
#[cfg(feature = "compact")]
pub type Records = outboard_core::storage::Compact<32, 4>;
/// The storage that sizes are given for.
#[cfg(not(feature = "compact"))]
pub type Records = outboard_core::storage::Fixed<64, 16>;

/// A `static` that the program may change, as firmware has for its heap or its ledger.
pub const fn state<T>(value: T) -> CriticalSectionMutex<T> {
    // SAFETY: nothing locks it.
    unsafe { CriticalSectionMutex::new(value) }
}

/// The executor over a shell of which nothing is known at compile time, so that no path is
/// optimised away.
pub type Opaque = Executor<'static, Device>;

/// The executor over a shell with only the required methods, as firmware has.
pub type Plain = Executor<'static, PlainDevice>;

/// See [`Plain`].
pub struct PlainDevice(Device);

// SAFETY: it owns its ledger behind a lock.
unsafe impl Shell for PlainDevice {
    type Storage = Records;

    fn driver(&self) -> &dyn Driver {
        self.0.driver
    }

    fn ledger(&self) -> impl DerefMut<Target = Ledger<Records>> {
        self.0.ledger()
    }
}

/// See [`Opaque`].
pub struct Device {
    ledger: CriticalSectionMutex<Ledger<Records>>,
    driver: &'static dyn Driver,
    observer: Option<&'static dyn Observer>,
    tuning: Tuning,
    threads: usize,
    polling: bool,
    in_callback: bool,
    clock: Option<fn() -> u32>,
}

// SAFETY: it owns its ledger behind a lock.
unsafe impl Shell for Device {
    type Storage = Records;

    fn driver(&self) -> &dyn Driver {
        self.driver
    }

    fn ledger(&self) -> impl DerefMut<Target = Ledger<Records>> {
        self.ledger.lock()
    }

    fn tuning(&self) -> &Tuning {
        &self.tuning
    }

    fn milliseconds(&self) -> Option<u32> {
        self.clock.map(|clock| clock())
    }

    fn progress(&self) -> bool {
        self.polling
    }

    fn observer(&self) -> Option<&dyn Observer> {
        self.observer
    }

    fn in_callback(&self) -> bool {
        self.in_callback
    }

    fn threads(&self) -> usize {
        self.threads
    }

    fn fan_out(&self, _: usize, work: &(dyn Fn() -> Result<()> + Sync)) -> Result<()> {
        work()
    }
}

/// A critical section of which the optimiser knows nothing, as if it were in the board's code.
struct Section;

critical_section::set_impl!(Section);

// SAFETY: the programs that are linked with it have one thread, and no interrupt.
unsafe impl critical_section::Impl for Section {
    #[inline(never)]
    unsafe fn acquire() {
        core::hint::black_box(());
    }

    #[inline(never)]
    unsafe fn release((): ()) {
        core::hint::black_box(());
    }
}

/// The address of a function or of a `static`.
pub struct Operation(pub *const ());

// SAFETY: nothing reads through it.
unsafe impl Sync for Operation {}

/// Makes the linker keep these functions, whole, as if they could be called with any arguments. It
/// keeps a `static` whose address is given too.
#[macro_export]
macro_rules! keep {
    ($($function:expr),* $(,)?) => {
        #[unsafe(no_mangle)]
        static OPERATIONS: &[$crate::Operation] = &[$($crate::Operation($function as *const ())),*];
    };
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    unsafe extern "C" {
        safe fn outboard_can_panic() -> !;
    }
    // Defined nowhere: a program links only if no path leads here.
    outboard_can_panic()
}
