//! Puts a recording's image and memory back on a device, and runs its kernel there.

use super::shape::Shape;
use anyhow::{Context, Result, anyhow, bail, ensure};
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};
use outboard_core::Span;
use outboard_core::driver::{Arguments, Direction, DriverError, Failure, Kernel, Launch, Limit};
use outboard_core::heap::{Pool, Request};
use outboard_core::internal::prelude::*;
use outboard_core::lifecycle::ProgramId;
use outboard_engine::report::printable;
use outboard_engine::{Claim, Device, Image, backends, discovery};
use outboard_tools::record::{
    Link, Moves, PIECE, Peephole, Recording, Region, Sort, extent, words,
};
use outboard_tools::{Progress, size};
use std::collections::BTreeMap;
use std::ffi::CString;

/// How much is uploaded at a time.
const WINDOW: usize = 64 * PIECE;
/// Below this, data is too likely to equal an address by chance.
const LEAST_POINTER: u64 = 1 << 32;

/// An image's variables in this process hold another process's values.
static HOLDS_HOST_IMAGE: AtomicBool = AtomicBool::new(false);

/// Ends the process if it must not run the image's destructors, which would free what the recorded
/// process had allocated.
pub(super) fn leave(status: u8) {
    if HOLDS_HOST_IMAGE.load(Relaxed) {
        // SAFETY: a null stream means all of them, and our own lines are out already.
        unsafe {
            libc::fflush(core::ptr::null_mut());
            libc::_exit(status.into());
        }
    }
}

/// The recorded addresses could not be had.
#[derive(Debug)]
pub(super) struct Unplaced {
    run: Span,
    cause: DriverError,
}

impl Unplaced {
    /// Whether they may be free in another process, where libraries and the driver lie elsewhere.
    pub(super) fn is_chance(&self) -> bool {
        self.cause.failure == Failure::Other
    }
}

impl core::fmt::Display for Unplaced {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        write!(f, "cannot have the recorded {}: {}", self.run, self.cause)
    }
}

impl core::error::Error for Unplaced {}

/// A device that can run the image; of those, one like the recorded one.
fn choose_device(recording: &Recording) -> Result<&'static Device> {
    let subject = &recording.subject;
    let name = printable(&subject.platform);
    outboard_tools::install();
    let backend =
        backends::named(&name).with_context(|| format!("this release has no driver {name}"));
    let devices = discovery::devices(backend?);
    let devices = devices.map_err(|why| anyhow!("the {name} driver has no device: {why}"))?;
    // What is in no format that we know, the driver judges.
    let image = Image::read(&recording.image).ok();
    let fitting = devices
        .iter()
        .copied()
        .filter(|device| image.as_ref().is_none_or(|image| image.fit(device).is_some()));
    fitting.min_by_key(|device| device.name() != subject.device).with_context(|| {
        let here: Vec<_> = devices.iter().map(|device| device.architecture()).collect();
        let built = image.as_ref().map_or(&subject.architecture, |image| &image.architecture);
        format!(
            "its image is for {}, and the devices here are {}",
            printable(built),
            here.join(", ")
        )
    })
}

/// Opens a device, and gives it memory at the addresses of all but the regions that `moves`.
fn place(recording: &Recording, moves: impl Fn(&Region) -> bool) -> Result<&'static Device> {
    let staying = recording.regions.iter().filter(|region| !moves(region));
    let claim = Claim::new(staying.map(|region| region.span));
    let device = choose_device(recording)?;
    let (needed, there) = (claim.bytes(), device.info().memory);
    ensure!(
        needed <= there,
        "it is oversized for {}: it needs {} of memory, and there is {}",
        device.name(),
        size(needed),
        size(there)
    );
    device.executor().open()?;
    claim.place(device).map_err(|(run, cause)| Unplaced { run, cause })?;
    Ok(device)
}

/// # Safety
///
/// The recording is trusted.
unsafe fn load(device: &Device, recording: &Recording) -> Result<(ProgramId, Kernel)> {
    let (subject, mut log) = (&recording.subject, String::new());
    for (limit, bytes) in [(Limit::Stack, subject.stack_bytes), (Limit::Heap, subject.heap_bytes)] {
        if bytes != 0 {
            device.executor().set_limit(limit, bytes)?;
        }
    }
    for path in &recording.libraries {
        let name =
            path.as_bytes().iter().rposition(|&byte| byte == b'/').map_or(0, |slash| slash + 1);
        // This machine's own comes first. If there is none, the loader says what the image lacks.
        let _ = [&path.as_c_str()[name..], path].iter().any(|file| {
            // SAFETY: the caller's promise.
            !unsafe { libc::dlopen(file.as_ptr(), libc::RTLD_LAZY | libc::RTLD_GLOBAL) }.is_null()
        });
    }
    HOLDS_HOST_IMAGE.store(device.facts().runs_on_host, Relaxed);
    // SAFETY: the caller's promise.
    let program = unsafe { device.executor().load(&recording.image, &mut log) };
    let program = program.map_err(|error| anyhow!("{error} {}", log.trim()))?;
    let kernel = device.executor().kernel(program, &subject.symbol)?;
    let mut kernel =
        kernel.with_context(|| format!("its image has no kernel {:?}", subject.symbol))?;
    let release = Image::read(&recording.image).ok().and_then(|it| it.built_by());
    kernel.takes_pointers = subject.symbol.to_bytes().starts_with(b"__omp_offloading_")
        && release.is_some_and(|it| it.passes_argument_pointers);
    Ok((program, kernel))
}

/// A recording on a device.
pub(super) struct Stage<'a> {
    pub(super) device: &'static Device,
    recording: &'a Recording,
    kernel: Kernel,
    shape: Shape,
    moves: Moves,
    /// By their recorded address, the old and new values of links that are too small to be sought.
    small_links: BTreeMap<u64, [u64; 2]>,
}

impl<'a> Stage<'a> {
    /// Finds a place for everything, and uploads nothing yet.
    ///
    /// # Safety
    ///
    /// The recording is trusted.
    pub(super) unsafe fn new(recording: &'a Recording, shape: Shape) -> Result<Self> {
        // Scratch memory may hold a stack for each thread.
        let growth = shape.times(Shape::recorded(&recording.subject));
        let grows = |region: &Region| region.sort == Sort::Scratch && growth > 1;
        let device = place(recording, |region| region.sort == Sort::Variable || grows(region))?;
        // SAFETY: the caller's promise.
        let (program, kernel) = unsafe { load(device, recording) }?;
        let (moves, small_links) = Default::default();
        let mut stage = Self { device, recording, kernel, shape, moves, small_links };
        for region in recording.regions.iter().filter(|region| grows(region)) {
            let request = Request::new(Pool::Device, region.span.len().saturating_mul(growth));
            stage.moves.add(region.span, device.executor().allocate(&request)?.address());
        }
        stage.follow_image(program)?;
        stage.follow_links().map(|()| stage)
    }

    fn variables(&self) -> impl Iterator<Item = &'a Region> + use<'a> {
        self.recording.regions.iter().filter(|region| region.sort == Sort::Variable)
    }

    fn follow_image(&mut self, program: ProgramId) -> Result<()> {
        if let Some(recorded) = self.recording.subject.extent {
            let now = extent(self.device, program, &self.recording.image)
                .filter(|now| now.len() == recorded.len());
            self.moves.add(recorded, now.context("its image does not lie as it did")?.start());
            return Ok(());
        }
        for variable in self.variables() {
            match self.device.executor().global(program, &CString::new(&*variable.name)?)? {
                Some(now) if now.len == variable.span.len() => {
                    self.moves.add(variable.span, now.address)
                }
                _ => bail!(
                    "its image has no variable {:?} of {} bytes",
                    variable.name,
                    variable.span.len()
                ),
            }
        }
        Ok(())
    }

    /// A word that this loader made differently tells where a function or constant has gone.
    fn follow_links(&mut self) -> Result<()> {
        let mut links: BTreeMap<_, _> =
            self.recording.links.iter().map(|link| (link.address, link.value)).collect();
        let (mut changed, mut peephole) = (Vec::new(), Peephole::new(self.device)?);
        for variable in self.variables() {
            if links.range(variable.span.start()..variable.span.end()).next().is_none() {
                continue;
            }
            self.read(&mut peephole, variable, |offset, piece| {
                for (address, now) in
                    (variable.span.start() + offset..).step_by(8).zip(words(piece))
                {
                    let value = links.remove(&address).filter(|&value| value != now);
                    changed.extend(value.map(|value| (Link { address, value }, now)));
                }
                Ok(())
            })?;
        }
        for (Link { address, value }, now) in changed {
            match value < LEAST_POINTER {
                true => _ = self.small_links.insert(address, [value, now]),
                false => self.moves.add_single(value, now),
            }
        }
        Ok(())
    }

    /// Where a region is in this process.
    fn place_of(&self, region: &Region) -> u64 {
        match region.sort {
            Sort::Variable | Sort::Scratch => self.moves.moved(region.span.start()),
            _ => region.span.start(),
        }
    }

    /// Gives `visit` each piece of a region as it is on the device now.
    pub(super) fn read(
        &self,
        peephole: &mut Peephole<'_>,
        region: &Region,
        visit: impl FnMut(u64, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let span =
            Span::new(self.place_of(region), region.span.len()).context("a region wraps around")?;
        // SAFETY: `new` gave every region device memory, which stays.
        unsafe { peephole.read(&Region { span, sort: Sort::Device, name: String::new() }, visit) }
    }

    /// Makes recorded bytes, which were at `address`, fit this process.
    pub(super) fn mend(&self, address: u64, bytes: &mut [u8]) {
        self.moves.apply(bytes);
        for (at, [old, new]) in self.small_links.range(address..address + bytes.len() as u64) {
            if let Some(word) = bytes[(at - address) as usize..]
                .first_chunk_mut()
                .filter(|word| **word == old.to_le_bytes())
            {
                *word = new.to_le_bytes();
            }
        }
    }

    /// Gives these regions, by number, the bytes that they had before the recorded launch.
    pub(super) fn restore(
        &self,
        numbers: &[usize],
        progress: &mut Progress,
        mut done: u64,
    ) -> Result<()> {
        let mut window = vec![0; WINDOW];
        for &number in numbers {
            let region = &self.recording.regions[number];
            for start in (0..region.recorded_len()).step_by(WINDOW) {
                let bytes =
                    &mut window[..(region.recorded_len() - start).min(WINDOW as u64) as usize];
                for (offset, piece) in (start..).step_by(PIECE).zip(bytes.chunks_mut(PIECE)) {
                    match self.recording.before.read(number, offset, piece)? {
                        true => self.mend(region.span.start() + offset, piece),
                        false => piece.fill(0),
                    }
                }
                let (to, from) =
                    (self.place_of(region) + start, bytes.as_ptr().expose_provenance() as u64);
                // SAFETY: both sides have that many bytes, and no kernel is running.
                unsafe {
                    self.device.executor().copy(Direction::ToDevice, to, from, bytes.len() as u64)
                }?;
                done += bytes.len() as u64;
                progress.reach(done);
            }
        }
        Ok(())
    }

    /// Runs the kernel, and returns the nanoseconds that it took.
    pub(super) fn run(&self) -> outboard_core::Result<u64> {
        let (subject, executor) = (&self.recording.subject, self.device.executor());
        let mut bytes = subject.arguments.clone();
        self.moves.apply(&mut bytes);
        let words: Vec<_> = words(&bytes).collect();
        let arguments =
            if subject.packed { Arguments::Packed(&bytes) } else { Arguments::Words(&words) };
        let [grid, block] = self.shape.launched();
        let launch = Launch::new(self.kernel, grid, block, arguments)
            .with_shared_bytes(subject.shared_bytes);
        executor.with_queue(|lease| {
            let start = executor.mark(lease, true)?;
            // SAFETY: the promise made to `new`.
            unsafe { executor.launch(lease, &launch) }?;
            let end = executor.mark(lease, true)?;
            // On the CPU device, this hands it to the queue's thread, whose stack is large.
            executor.flush(lease)?;
            executor.wait(lease)?;
            let elapsed = executor.elapsed(&start, &end);
            [start, end].into_iter().for_each(|mark| executor.release_mark(mark));
            elapsed
        })
    }
}
