//! The `Driver` trait for one GPU.
//!
//! Each queue, event, module or kernel handle that the core gets is the address of a boxed object.

use std::ffi::{CStr, c_void};
use std::fmt;
use std::sync::{Arc, OnceLock};

use outboard_backend::Discovered;
use outboard_core::driver::{
    Advice, DeviceInfo, Direction, Driver, DriverError, DriverResult, Event, Failure, Global,
    Kernel, Launch, Locked, MemoryKind, Module, Nameplate, Native, Queue, Rect,
};
use parking_lot::RwLock;

use crate::callbacks::HostCall;
use crate::events::RecordedEvent;
use crate::kernel::Function;
use crate::module::Program;
use crate::platform::{Platform, driver_version};
use crate::properties::Properties;
use crate::queue::List;
use crate::session::Session;

struct Device {
    platform: Arc<Platform>,
    properties: Arc<Properties>,
    /// The properties with the driver's own page sizes, which take a context to learn.
    measured: OnceLock<DeviceInfo>,
    session: RwLock<Option<Arc<Session>>>,
}

pub(crate) fn discovered(platform: &Arc<Platform>, properties: Properties) -> Discovered {
    let (name, uid) = (properties.name.clone(), properties.uuid.clone());
    let (platform, properties) = (Arc::clone(platform), Arc::new(properties));
    let device =
        Device { platform, properties, measured: OnceLock::new(), session: RwLock::default() };
    Discovered { name, architecture: "spirv64-intel".to_owned(), uid, driver: Box::new(device) }
}

fn handle_of<T>(object: T) -> u64 {
    Box::into_raw(Box::new(object)) as u64
}

/// # Safety
///
/// The handle was made from a `T`, and outlives the reference.
unsafe fn object<'a, T>(handle: u64) -> &'a T {
    // SAFETY: the handle is the address of a live boxed `T`, by the caller's promise.
    unsafe { &*(handle as *const T) }
}

/// Frees the box only if `destroy` succeeds, so that the caller may try again.
///
/// # Safety
///
/// The handle was made from a `T`, and nothing else is using it.
unsafe fn destroy_object<T>(
    handle: u64,
    destroy: impl FnOnce(&mut T) -> DriverResult<()>,
) -> DriverResult<()> {
    // SAFETY: the handle is the address of a live boxed `T`, by the caller's promise.
    unsafe { destroy(&mut *(handle as *mut T)).map(|()| drop(Box::from_raw(handle as *mut T))) }
}

impl Device {
    /// The session, even if the device is lost. Releasing resources must still work then.
    fn opened(&self) -> DriverResult<Arc<Session>> {
        let closed = DriverError::new(Failure::Other, "Level Zero", "the device is not open");
        self.session.read().clone().ok_or(closed)
    }

    /// The session, unless the device is lost.
    fn working(&self) -> DriverResult<Arc<Session>> {
        self.opened().and_then(|session| session.alive().map(|()| session))
    }

    fn measure(&self, session: &Session) -> DriverResult<()> {
        if self.measured.get().is_none() {
            let mut info = self.properties.info.clone();
            info.page_size = session.page_size(MemoryKind::Device)?.unwrap_or(info.page_size);
            info.shared_page_size =
                session.page_size(MemoryKind::Shared)?.unwrap_or(info.page_size);
            self.measured.get_or_init(|| info);
        }
        Ok(())
    }
}

// SAFETY: Level Zero's allocations are as the trait asks, and a queue reports completion only when
// its command list has, which is after its last callback has returned.
unsafe impl Driver for Device {
    fn info(&self) -> &DeviceInfo {
        self.measured.get().unwrap_or(&self.properties.info)
    }

    fn open(&self) -> DriverResult<()> {
        let mut slot = self.session.write();
        if let Some(session) = &*slot {
            return session.alive();
        }
        let session = Session::open(&self.platform, &self.properties)?;
        // SAFETY: nothing else knows the session. The first failure is the one to report.
        self.measure(&session).inspect_err(|_| _ = unsafe { session.close() })?;
        *slot = Some(Arc::new(session));
        Ok(())
    }

    unsafe fn close(&self) -> DriverResult<()> {
        // SAFETY: the caller has destroyed everything, and the session leaves its slot.
        self.session.write().take().map_or(Ok(()), |session| unsafe { session.close() })
    }

    fn allocate(&self, kind: MemoryKind, size: u64) -> DriverResult<u64> {
        self.working()?.allocate(kind, size)
    }

    unsafe fn free(&self, _: MemoryKind, address: u64) -> DriverResult<()> {
        // SAFETY: the caller vouches for the allocation.
        unsafe { self.opened()?.free(address) }
    }

    fn free_memory(&self) -> Option<u64> {
        self.working().ok()?.free_memory()
    }

    unsafe fn lock_pages(&self, host: u64, len: u64) -> DriverResult<u64> {
        // SAFETY: the caller vouches for the pages.
        unsafe { self.working()?.lock(host, len) }
    }

    unsafe fn unlock_pages(&self, host: u64, _: u64) -> DriverResult<()> {
        // SAFETY: the caller's promise.
        unsafe { self.opened()?.unlock(host) }
    }

    fn locked(&self, host: u64) -> Option<Locked> {
        self.opened().ok()?.locked(host)
    }

    unsafe fn advise(&self, address: u64, len: u64, advice: Advice) -> DriverResult<()> {
        // In Level Zero, advice is a command in a list. It is rare, so each call makes a list of
        // its own.
        let list = List::create(self.working()?)?;
        // SAFETY: the list is ours alone and is drained before it goes; the memory is the caller's.
        unsafe { list.advise(address, len, advice).and(list.wait()).and(list.destroy()) }
    }

    unsafe fn reach_peer(&self, peer: Native) -> DriverResult<bool> {
        let (session, mut reaches) = (self.working()?, 0);
        if peer.context == session.context as u64 {
            // SAFETY: the peer shares our context, so its handle is of our Level Zero driver.
            unsafe {
                ze!(
                    session,
                    zeDeviceCanAccessPeer(self.properties.handle, peer.device as _, &mut reaches)
                )
            }?;
        }
        Ok(reaches != 0)
    }

    fn create_queue(&self) -> DriverResult<Queue> {
        List::create(self.working()?).map(handle_of).map(Queue)
    }

    unsafe fn destroy_queue(&self, queue: Queue) -> DriverResult<()> {
        // SAFETY: the caller gives up an idle queue.
        unsafe { destroy_object(queue.0, |list: &mut List| list.destroy()) }
    }

    unsafe fn query(&self, queue: Queue) -> DriverResult<bool> {
        // SAFETY: the caller vouches for the queue.
        unsafe { object::<List>(queue.0) }.query()
    }

    unsafe fn wait(&self, queue: Queue) -> DriverResult<()> {
        // SAFETY: the caller vouches for the queue.
        unsafe { object::<List>(queue.0) }.wait()
    }

    unsafe fn copy(
        &self,
        queue: Queue,
        _: Direction,
        to: u64,
        from: u64,
        len: u64,
    ) -> DriverResult<()> {
        // SAFETY: the caller vouches for the queue and the memory.
        unsafe { object::<List>(queue.0).copy(to, from, len) }
    }

    unsafe fn copy_rect(&self, queue: Queue, _: Direction, rect: &Rect) -> DriverResult<()> {
        // SAFETY: the caller vouches for the queue and the memory.
        unsafe { object::<List>(queue.0).copy_rect(rect) }
    }

    unsafe fn write_word(&self, queue: Queue, address: u64, value: u32) -> DriverResult<()> {
        // SAFETY: the caller's promise, and a fill works on this device's host memory too.
        unsafe { self.fill(queue, address, &value.to_ne_bytes(), 4) }
    }

    unsafe fn fill(
        &self,
        queue: Queue,
        address: u64,
        pattern: &[u8],
        len: u64,
    ) -> DriverResult<()> {
        // SAFETY: the caller vouches for the queue and the memory.
        unsafe { object::<List>(queue.0).fill(address, pattern, len) }
    }

    unsafe fn prefetch(
        &self,
        queue: Queue,
        direction: Direction,
        address: u64,
        len: u64,
    ) -> DriverResult<()> {
        // Level Zero moves memory to the host only when the host touches it.
        if direction != Direction::ToDevice {
            return Ok(());
        }
        // SAFETY: the caller vouches for the queue and the memory.
        unsafe { object::<List>(queue.0).prefetch(address, len) }
    }

    unsafe fn call_host(
        &self,
        queue: Queue,
        function: unsafe extern "C" fn(*mut c_void),
        argument: *mut c_void,
    ) -> DriverResult<()> {
        // SAFETY: the caller vouches for the queue.
        unsafe { object::<List>(queue.0) }.call_host(HostCall { function, argument })
    }

    fn create_event(&self, timed: bool) -> DriverResult<Event> {
        self.working().map(|_| Event(handle_of(RecordedEvent::new(timed))))
    }

    unsafe fn destroy_event(&self, event: Event) -> DriverResult<()> {
        // SAFETY: the caller gives up the event.
        unsafe { destroy_object(event.0, |_: &mut RecordedEvent| Ok(())) }
    }

    unsafe fn record(&self, queue: Queue, event: Event) -> DriverResult<()> {
        // SAFETY: the caller vouches for both.
        let (list, recorded) =
            unsafe { (object::<List>(queue.0), object::<RecordedEvent>(event.0)) };
        list.mark(recorded.timed).map(|signal| recorded.set_latest(signal))
    }

    unsafe fn query_event(&self, event: Event) -> DriverResult<bool> {
        self.working()?;
        // SAFETY: the caller vouches for the event.
        unsafe { object::<RecordedEvent>(event.0) }
            .latest()
            .map_or(Ok(true), |signal| signal.query())
    }

    unsafe fn wait_event(&self, event: Event) -> DriverResult<()> {
        // SAFETY: the caller vouches for the event.
        unsafe { object::<RecordedEvent>(event.0) }.latest().map_or(Ok(()), |signal| signal.wait())
    }

    unsafe fn follow(&self, queue: Queue, event: Event) -> DriverResult<()> {
        // SAFETY: the caller vouches for both.
        let (list, recorded) =
            unsafe { (object::<List>(queue.0), object::<RecordedEvent>(event.0)) };
        recorded.latest().map_or(Ok(()), |signal| list.follow(signal))
    }

    unsafe fn elapsed(&self, start: Event, end: Event) -> DriverResult<u64> {
        // SAFETY: the caller vouches for both.
        unsafe { object::<RecordedEvent>(start.0).nanoseconds_until(object(end.0)) }
    }

    unsafe fn load(&self, image: &[u8], log: &mut dyn fmt::Write) -> DriverResult<Module> {
        Program::load(&self.working()?, image, log).map(handle_of).map(Module)
    }

    unsafe fn unload(&self, module: Module) -> DriverResult<()> {
        // SAFETY: the caller gives up an unused module.
        unsafe { destroy_object(module.0, |program: &mut Program| program.unload()) }
    }

    unsafe fn kernel(&self, module: Module, name: &CStr) -> DriverResult<Kernel> {
        // SAFETY: the caller vouches for the module.
        unsafe { object::<Program>(module.0) }.kernel(name)
    }

    unsafe fn global(&self, module: Module, name: &CStr) -> DriverResult<Global> {
        // SAFETY: the caller vouches for the module.
        unsafe { object::<Program>(module.0) }.global(name)
    }

    unsafe fn occupancy(
        &self,
        kernel: &Kernel,
        threads: u32,
        shared_bytes: u32,
    ) -> DriverResult<u32> {
        // Level Zero has no such query. A block takes whole hardware threads, and its shared memory.
        let info = self.info();
        let lanes = threads.div_ceil(info.warp_size).saturating_mul(info.warp_size);
        let shared = kernel.static_shared_bytes.saturating_add(shared_bytes);
        let by_memory = info.max_shared_bytes.checked_div(shared).unwrap_or(u32::MAX);
        Ok(info.threads_per_unit.checked_div(lanes).unwrap_or(0).min(by_memory))
    }

    unsafe fn launch(&self, queue: Queue, launch: &Launch<'_>) -> DriverResult<()> {
        // SAFETY: the caller vouches for the queue, the kernel and its arguments.
        unsafe { object::<Function>(launch.kernel.handle).launch(object(queue.0), launch) }
    }

    unsafe fn parameter(&self, kernel: &Kernel, index: u32) -> Option<core::ops::Range<u32>> {
        // SAFETY: the caller vouches for the kernel.
        unsafe { object::<Function>(kernel.handle) }.parameter(index)
    }

    fn nameplate(&self) -> Nameplate {
        let mut plate = self.properties.nameplate;
        plate.driver_version = driver_version(self.platform.api, self.platform.handle).unwrap_or(0);
        plate
    }

    fn native(&self) -> Native {
        let context = self.opened().map_or(0, |session| session.context as u64);
        Native::new(self.platform.handle as u64, self.properties.handle as u64, context)
    }

    unsafe fn native_queue(&self, queue: Queue) -> u64 {
        // SAFETY: the caller vouches for the queue.
        unsafe { object::<List>(queue.0) }.handle as u64
    }
}
