//! The scope in which copies keep borrowing host memory.

use crate::backup::Backup;
use crate::copy::{Source, Target};
use crate::entry::{begin_call, check_thread};
use crate::error::{Error, Result};
use crate::queue::Queue;
use crate::stream::WaitOnDrop;
use crate::transfer::{Corner, Transfer};
use bytemuck::Pod;
use core::marker::PhantomData;

impl Queue {
    /// Lets copies borrow host memory without waiting for each. It waits for the queue when `work`
    /// returns or panics, and until then nothing else can touch that memory.
    ///
    /// For its copies to overlap with the host's work, memory should be
    /// [pinned](crate::Context::pin). A copy of pageable memory may wait after all.
    ///
    /// ```
    /// # let queue = outboard::Device::cpu()?.queue()?;
    /// let (input, mut output) = (vec![1u8; 100_000], vec![0; 100_000]);
    /// let mut buffer = queue.alloc(input.len())?;
    /// queue.scope(|scope| {
    ///     scope.copy(&mut buffer, &input)?;
    ///     queue.fill(buffer.slice_mut(..2)?, 9)?;
    ///     scope.copy(&mut output, &buffer)
    /// })?;
    /// assert_eq!(output[..4], [9, 9, 1, 1]);
    /// # outboard::Result::Ok(())
    /// ```
    pub fn scope<'host, R>(
        &'host self,
        work: impl FnOnce(&Scope<'host>) -> Result<R>,
    ) -> Result<R> {
        Scope { queue: self, backup: None, invariant: PhantomData }.run(work)
    }

    /// Like [`scope`](Self::scope), for work with an error type of your own. If it fails or panics, or
    /// the queue fails, the slices that it copied to are left as they were. That costs a copy of each
    /// on the host.
    pub fn try_scope<'host, R, E: From<Error>>(
        &'host self,
        work: impl FnOnce(&Scope<'host>) -> core::result::Result<R, E>,
    ) -> core::result::Result<R, E> {
        Scope { queue: self, backup: Some(Backup::default()), invariant: PhantomData }.run(work)
    }
}

/// Queues copies that borrow host memory for `'host`. See [`Queue::scope`].
#[derive(Debug)]
pub struct Scope<'host> {
    queue: &'host Queue,
    backup: Option<Backup>,
    /// Makes `'host` invariant. It could otherwise shrink, and admit memory that is dropped before
    /// the scope ends.
    invariant: PhantomData<fn(&'host ()) -> &'host ()>,
}

impl<'host> Scope<'host> {
    /// Like [`Queue::copy`], but slices stay borrowed until the scope ends.
    #[track_caller]
    pub fn copy<T: Pod>(
        &self,
        mut to: impl Target<'host, T>,
        mut from: impl Source<'host, T>,
    ) -> Result<()> {
        let _call = begin_call("Scope::copy");
        self.queue(&Transfer::whole(to.piece(), from.piece())?)
    }

    /// Like [`Queue::copy_rect`], but slices stay borrowed until the scope ends.
    #[track_caller]
    pub fn copy_rect<T: Pod, const N: usize>(
        &self,
        mut to: impl Target<'host, T>,
        to_corner: Corner<N>,
        mut from: impl Source<'host, T>,
        from_corner: Corner<N>,
        size: [usize; N],
    ) -> Result<()> {
        let _call = begin_call("Scope::copy_rect");
        let ends = [(to.piece(), to_corner), (from.piece(), from_corner)];
        self.queue(&Transfer::rectangle::<T, N>(ends, size)?)
    }

    fn queue(&self, transfer: &Transfer<'_>) -> Result<()> {
        let to = transfer.to;
        // SAFETY: `'host` outlives the scope, which waits before it ends and drops its backup.
        unsafe {
            if let Some(backup) = self.backup.as_ref().filter(|_| to.block.is_none()) {
                backup.save(to.address, to.bytes)?;
            }
            transfer.start(&self.queue.0)
        }
    }

    fn run<R, E: From<Error>>(
        self,
        work: impl FnOnce(&Self) -> core::result::Result<R, E>,
    ) -> core::result::Result<R, E> {
        check_thread()?;
        // In a panic this is dropped before `self`, so the backup is put back only after the copies.
        let wait_on_drop = WaitOnDrop(&self.queue.0);
        let value = wait_on_drop.finish(work(&self))?;
        self.backup.iter().for_each(Backup::discard);
        Ok(value)
    }
}
