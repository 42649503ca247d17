//! Devices that work together.

use crate::backup::Backup;
use crate::device::Device;
use crate::entry::check_thread;
use crate::error::{Error, ErrorKind, Result};
use bytemuck::Pod;
use core::fmt;
use outboard_core::Span;
use outboard_engine::contexts;

/// One or more devices that work together: their queues can copy to and from each other's buffers,
/// and host memory is pinned for all of them at once. They may be of different drivers.
///
/// ```
/// # use outboard::{Context, Device};
/// let devices = Device::of_driver("cpu")?;
/// let context = Context::new(&devices[..2])?;
/// let (left, right) = (context.queue(devices[0])?, context.queue(devices[1])?);
/// let here = left.upload(&[1, 2, 3])?;
/// let mut there = right.alloc(3)?;
/// right.copy(&mut there, &here)?;
/// assert_eq!(right.download(&there)?, [1, 2, 3]);
/// # outboard::Result::Ok(())
/// ```
#[derive(Clone)]
pub struct Context(contexts::Context);

/// Unpins when dropped, also in a panic.
struct Pins<'a> {
    /// `None` if nothing is pinned.
    context: Option<&'a contexts::Context>,
    address: u64,
}

impl Pins<'_> {
    fn release(&mut self) -> Result<()> {
        let context = self.context.take();
        check_thread()?;
        // SAFETY: a copy that borrowed the slice has completed, since that borrow is over.
        Ok(context.map_or(Ok(()), |context| unsafe { context.unpin(self.address) })?)
    }
}

impl Drop for Pins<'_> {
    fn drop(&mut self) {
        let _ = self.release();
    }
}

impl Context {
    /// Opens the devices. One that is named twice counts once.
    pub fn new(devices: &[Device]) -> Result<Self> {
        if devices.is_empty() {
            return Err(Error::invalid("a context needs a device"));
        }
        check_thread()?;
        Ok(Self(contexts::Context::open(devices.iter().map(|device| device.0))?))
    }

    /// Its devices, in the order given.
    pub fn devices(&self) -> &[Device] {
        let devices = self.0.devices();
        // SAFETY: a `Device` is a transparent wrapper of the engine's reference.
        unsafe { core::slice::from_raw_parts(devices.as_ptr().cast(), devices.len()) }
    }

    /// Page-locks a slice while `work` runs. Copies of it then go at the link's full speed and, in
    /// a [scope](crate::Queue::scope), overlap with the host's work. Locking takes more time than
    /// it saves on one copy, so use it for memory that is copied repeatedly.
    ///
    /// It fails as [`Unsupported`](ErrorKind::Unsupported), without running `work`, if one of the
    /// devices cannot pin.
    ///
    /// ```
    /// # let queue = outboard::Device::cpu()?.queue()?;
    /// let mut host = vec![1u32; 1 << 16];
    /// let mut buffer = queue.alloc(host.len())?;
    /// queue.context().pin(&mut host, |host| {
    ///     for round in 0..3 {
    ///         host.fill(round);
    ///         queue.copy(&mut buffer, &*host)?;
    ///     }
    ///     Ok(())
    /// })?;
    /// assert_eq!(queue.download(&buffer)?, host);
    /// # outboard::Result::Ok(())
    /// ```
    pub fn pin<T: Pod, R>(
        &self,
        slice: &mut [T],
        work: impl FnOnce(&mut [T]) -> Result<R>,
    ) -> Result<R> {
        self.while_pinned(slice, work)
    }

    /// Like [`pin`](Self::pin), for work with an error type of your own. If it fails or panics, the
    /// slice is left as it was. That costs a copy of the slice on the host.
    pub fn try_pin<T: Pod, R, E: From<Error>>(
        &self,
        slice: &mut [T],
        work: impl FnOnce(&mut [T]) -> core::result::Result<R, E>,
    ) -> core::result::Result<R, E> {
        let (backup, address) = (Backup::default(), slice.as_mut_ptr().expose_provenance() as u64);
        // SAFETY: the slice is a parameter, so it outlives the backup, and `work` cannot keep it.
        unsafe { backup.save(address, size_of_val(slice) as u64) }?;
        self.while_pinned(slice, work).inspect(|_| backup.discard())
    }

    fn while_pinned<T: Pod, R, E: From<Error>>(
        &self,
        slice: &mut [T],
        work: impl FnOnce(&mut [T]) -> core::result::Result<R, E>,
    ) -> core::result::Result<R, E> {
        check_thread()?;
        let address = slice.as_mut_ptr().expose_provenance() as u64;
        let mut pins = Pins { context: None, address };
        if let Some(span) =
            Span::new(address, size_of_val(slice) as u64).filter(|it| !it.is_empty())
        {
            // SAFETY: the slice is borrowed until `pins`, which nobody can forget, has unpinned it.
            unsafe { self.0.pin(span) }.map_err(Error::from)?;
            pins.context = Some(&self.0);
        }
        Error::after(work(slice), pins.release())
    }

    pub(crate) fn check_member(&self, device: Device) -> Result<()> {
        match self.0.contains(device.0) {
            true => Ok(()),
            false => Err(Error::new(
                ErrorKind::WrongDevice,
                format_args!("{device:?} is not in the context of {:?}", self.devices()),
            )),
        }
    }
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Context").field(&self.devices()).finish()
    }
}
