//! Random allocations, pins, mappings and events, with the device breaking down now and then.

use crate::driver::ADD;
use crate::engine::{self, DEVICE_BASE, PAGE, WINDOW};
use crate::{DEVICE, Device, Records};
use heapless::Vec;
use outboard_core::driver::{Arguments, Direction, Failure, Launch, MemoryKind};
use outboard_core::executor::{Executor, Shell};
use outboard_core::heap::{Pool, Request};
use outboard_core::internal::prelude::*;
use outboard_core::lifecycle::DeviceState;
use outboard_core::mapping::{Item, MapFlags, Plan};
use outboard_core::{Error, Result, Span};

const EXECUTOR: Executor<'static, Device> = Executor::new(&DEVICE);
const LIVES: u32 = 6;
const ARRAYS: usize = 8;
const ARRAY_LEN: usize = 1500;

/// An allocation whose first bytes all hold `tag`.
#[derive(Clone, Copy)]
struct Tagged {
    span: Span,
    pool: Pool,
    tag: u8,
}

#[derive(Clone, Copy, Default)]
struct Array {
    pins: u32,
    /// What each of its bytes is on the host, and on the device while it is mapped.
    on_host: u8,
    on_device: Option<u8>,
}

struct Workload {
    random: fastrand::Rng,
    live: Vec<Tagged, 40>,
    arrays: [Array; ARRAYS],
    host: *mut [u8; ARRAY_LEN],
    plan: Plan<Records>,
}

fn add(words: &[u64; 3]) -> Launch<'_> {
    Launch::single(ADD, Arguments::Words(words))
}

fn tagged_len(span: Span) -> u64 {
    span.len().min(200)
}

fn check_tag(Tagged { span, tag, .. }: Tagged) -> Result<()> {
    let (mut bytes, len) = ([!tag; 200], tagged_len(span));
    let to = bytes.as_mut_ptr().expose_provenance() as u64;
    // SAFETY: `bytes` is long enough, and the allocation is live.
    unsafe { EXECUTOR.copy(Direction::ToHost, to, span.start(), len) }?;
    assert!(bytes[..len as usize].iter().all(|&byte| byte == tag), "{span} were overwritten");
    Ok(())
}

impl Workload {
    fn allocate(&mut self) -> Result<()> {
        let pool = [Pool::Device, Pool::Device, Pool::Zeroed][self.random.usize(..3)];
        let most = 1 << self.random.u32(3..18);
        let (size, align) = (self.random.u64(1..most), 1 << self.random.u32(..14));
        let address = EXECUTOR.allocate(&Request::new(pool, size).aligned(align))?.address();
        let span = Span::new(address, size).unwrap();
        assert!(address >= DEVICE_BASE && address.is_multiple_of(align));
        let apart =
            |other: &Tagged| other.span.end() <= address || span.end() <= other.span.start();
        assert!(self.live.iter().all(apart), "{span} overlap a live allocation");
        if pool == Pool::Zeroed {
            check_tag(Tagged { span, pool, tag: 0 })?;
        }
        let tag = self.random.u8(1..);
        assert!(self.live.push(Tagged { span, pool, tag }).is_ok());
        // SAFETY: it is ours.
        unsafe { EXECUTOR.fill(address, &[tag], tagged_len(span)) }
    }

    /// Frees behind a kernel, at a point that an event marks, or else at once.
    fn free(&mut self) -> Result<()> {
        let tagged = self.live.swap_remove(self.random.usize(..self.live.len()));
        check_tag(tagged)?;
        let (address, driver) = (tagged.span.start(), DEVICE.driver());
        if self.random.bool() {
            // SAFETY: nothing uses it.
            return unsafe { EXECUTOR.free(address, MemoryKind::Device) };
        }
        let event = EXECUTOR.take_event(false)?;
        let held_back = || DEVICE.ledger().heap.stats(tagged.pool).deferred;
        // SAFETY: only this queue uses the memory and the event.
        let freed = EXECUTOR.with_queue(|lease| unsafe {
            EXECUTOR.launch(lease, &add(&[address, tagged_len(tagged.span), 1]))?;
            EXECUTOR.free_after(lease, address, MemoryKind::Device)?;
            driver.record(lease.queue(), event)?;
            assert!(held_back() >= tagged.span.len());
            driver.wait_event(event)?;
            assert!(EXECUTOR.poll(lease)? && held_back() == 0);
            Ok(())
        });
        EXECUTOR.give_event(false, event);
        freed
    }

    fn span(&self, array: usize) -> Span {
        Span::new(self.host.wrapping_add(array).expose_provenance() as u64, ARRAY_LEN as u64)
            .unwrap()
    }

    fn pin_or_unpin(&mut self, array: usize) -> Result<()> {
        let span = self.span(array);
        if self.arrays[array].pins != 0 && self.random.u8(..3) != 0 {
            // SAFETY: no work is in flight.
            unsafe { EXECUTOR.unpin(span.start()) }?;
            self.arrays[array].pins -= 1;
        } else {
            // SAFETY: the arrays outlive the device.
            assert_eq!(unsafe { EXECUTOR.pin(span) }?, span.start() + WINDOW);
            self.arrays[array].pins += 1;
        }
        Ok(())
    }

    fn name(&mut self, arrays: &[usize]) -> Result<()> {
        self.plan.clear();
        for &array in arrays {
            let span = self.span(array);
            self.plan.push(Item::data(span.start(), span, MapFlags::TO | MapFlags::FROM))?;
        }
        Ok(())
    }

    fn enter_or_exit(&mut self, array: usize) -> Result<()> {
        self.name(&[array])?;
        let Array { on_host, on_device, .. } = &mut self.arrays[array];
        // SAFETY: the arrays outlive the device.
        unsafe {
            match *on_device {
                None => EXECUTOR.enter(&mut self.plan).map(|()| *on_device = Some(*on_host)),
                Some(value) => {
                    EXECUTOR.exit(&mut self.plan).map(|()| (*on_host, *on_device) = (value, None))
                }
            }
        }
    }

    /// Maps two arrays, and adds to the first.
    fn region(&mut self, array: usize) -> Result<()> {
        let (other, amount) = (self.random.usize(..ARRAYS), self.random.u8(..));
        self.name(&[array, other])?;
        // SAFETY: the arrays outlive the device, and the kernel stays inside one.
        unsafe {
            let mut region = EXECUTOR.begin_region(&mut self.plan, || self.random.bool())?;
            let words = [self.plan.items()[0].device_base(), ARRAY_LEN as u64, amount.into()];
            if let Err(error) = EXECUTOR.run_region(&mut region, &self.plan, &add(&words)) {
                return Err(EXECUTOR.abandon_region(region, &mut self.plan, error));
            }
            EXECUTOR.end_region(region, &mut self.plan)?;
        }
        let Array { on_host, on_device, .. } = &mut self.arrays[array];
        let changed = on_device.as_mut().unwrap_or(on_host);
        *changed = changed.wrapping_add(amount);
        Ok(())
    }

    fn step(&mut self) -> Result<()> {
        let array = self.random.usize(..ARRAYS);
        match self.random.u8(..10) {
            0..4 if !self.live.is_full() => self.allocate(),
            0..7 if !self.live.is_empty() => self.free(),
            7 => self.pin_or_unpin(array),
            8 => self.enter_or_exit(array),
            _ => self.region(array),
        }
    }

    fn check(&self) {
        // This long look is not the executor's, so it is not timed.
        let ledger = DEVICE.0.lock();
        let zeroed = self.live.iter().filter(|tagged| tagged.pool == Pool::Zeroed);
        assert_eq!(ledger.heap.stats(Pool::Zeroed).requested, zeroed.map(|it| it.span.len()).sum());
        let reserved: u64 =
            Pool::ALL.into_iter().map(|pool| ledger.heap.stats(pool).reserved).sum();
        assert_eq!(
            reserved,
            engine::with(|engine| engine.blocks.iter().map(|block| block.1).sum())
        );
        assert_eq!(ledger.queues().counts().1, 0);
        for (index, array) in self.arrays.iter().enumerate() {
            let span = self.span(index);
            assert_eq!(ledger.pins().references(span.start()), array.pins);
            assert_eq!(ledger.table.translate(span.start()).is_some(), array.on_device.is_some());
            let is_locked = |address: u64| {
                engine::with(|engine| {
                    engine.locks.iter().any(|&(at, len)| at <= address && address < at + len)
                })
            };
            assert!(array.pins == 0 || is_locked(span.start()) && is_locked(span.end() - 1));
            // SAFETY: one of the arrays, and no work is in flight.
            assert!(unsafe { &*self.host.add(index) }.iter().all(|&byte| byte == array.on_host));
        }
    }

    /// Works until the device breaks down. Returns the steps taken, and how many found no room.
    fn live(&mut self) -> (u32, u32) {
        (self.live, self.arrays) = Default::default();
        // SAFETY: the arrays, and no work is in flight.
        unsafe { self.host.write_bytes(0, ARRAYS) };
        EXECUTOR.open().unwrap();
        engine::with(|engine| engine.lifetime = self.random.u32(2000..3000));
        let (mut steps, mut refused) = (0, 0);
        loop {
            match self.step() {
                Ok(()) => steps += 1,
                Err(Error::OutOfMemory { .. } | Error::Full) => refused += 1,
                Err(Error::Driver(error)) if error.failure == Failure::DeviceLost => break,
                Err(other) => panic!("{other}"),
            }
            self.check();
        }
        (steps, refused)
    }
}

/// Panics unless every check holds.
pub fn run(seed: u64) {
    // The arrays share pages with each other, but with nothing else.
    #[repr(C, align(4096))]
    struct Arrays([[u8; ARRAY_LEN]; ARRAYS]);
    const { assert!(align_of::<Arrays>() as u64 == PAGE) };
    let mut arrays = Arrays([[0; _]; _]);
    let mut workload = Workload {
        random: fastrand::Rng::with_seed(seed),
        live: Vec::new(),
        arrays: Default::default(),
        host: arrays.0.as_mut_ptr(),
        plan: Plan::new(),
    };
    let mut ever_refused = false;
    for _ in 0..LIVES {
        let (steps, refused) = workload.live();
        ever_refused |= refused != 0;
        assert!(steps > 100 && matches!(DEVICE.ledger().state(), DeviceState::Lost(_)));
        assert!(matches!(EXECUTOR.lease(), Err(Error::DeviceLost(_))));
        // SAFETY: the next life uses nothing of this one.
        unsafe { EXECUTOR.shut_down() }.unwrap();
        engine::with(|engine| {
            assert!(engine.blocks.is_empty() && engine.locks.is_empty());
            assert!(
                engine.rings.iter().all(Option::is_none)
                    && engine.events.iter().all(Option::is_none)
            );
        });
        defmt::info!("{} steps, {} refused for lack of room, nothing left", steps, refused);
    }
    assert!(ever_refused, "memory never ran out");
    let commands = engine::with(|engine| engine.commands_run);
    defmt::info!("all checks held; the interrupt ran {} commands", commands);
}
