//! Random constructs through the executor, with every byte on both sides compared with a model.

mod model;
mod seeds;
mod variables;

use fastrand::Rng;
use model::{Byte, Clause, Model, Pointer, Refused, UNKNOWN, common};
use outboard_core::driver::{Arguments, Capabilities, Driver, Kernel, Launch};
use outboard_core::executor::{Ledger, PinMapped, Shell};
use outboard_core::heap::Pool;
use outboard_core::internal::prelude::*;
use outboard_core::mapping::{self, Item, MapFlags, Plan};
use outboard_core::storage::{Compact, Fixed, Growable, Storage};
use outboard_core::transfer::Strided;
use outboard_core::{Error, Result, Span};
use outboard_faults::{HostBuffer, Rig, Simulated};
use seeds::{for_seeds, pick};
use std::ops::Range;
use variables::{Construct, Variables};

const MOTION: [(MapFlags, u8); 6] = [
    (MapFlags::TO, 2),
    (MapFlags::FROM, 2),
    (MapFlags::ALWAYS, 4),
    (MapFlags::PRESENT, 20),
    (MapFlags::IMPLICIT, 4),
    (MapFlags::HOLD, 6),
];

struct World<'d, S: Storage> {
    device: &'d Simulated,
    rig: Rig<'d, S>,
    kernel: Kernel,
    host: HostBuffer,
    variables: Variables,
    model: Model,
    random: Rng,
    steps_left: u64,
    /// How many constructs found the storage full.
    full: u64,
    history: History,
}

/// What was done, of which a failure prints the end.
#[derive(Default)]
struct History(Vec<String>);

impl Drop for History {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.0[self.0.len().saturating_sub(8)..].join("\n"));
        }
    }
}

fn compare(what: &str, expected: &mut [Byte], actual: &[u8], start: usize) {
    for (at, (expected, &actual)) in expected.iter_mut().zip(actual).enumerate() {
        // Whatever an unknown byte is, it stays that.
        if *expected == UNKNOWN {
            *expected = actual.into();
        }
        assert!(*expected == actual.into(), "{what} byte {} is wrong", start + at);
    }
}

impl<S: Storage> World<'_, S>
where
    Ledger<S>: Send,
{
    fn span(&self, range: &Range<usize>) -> Span {
        self.host.span(range.start as u64, range.len() as u64)
    }

    fn at(&self, offset: usize) -> u64 {
        self.host.at(offset as u64)
    }

    /// Where `offset` is on the device by way of the entry at `start`, or else on the host.
    fn on_device(&self, start: Option<usize>, offset: usize) -> u64 {
        let Some(start) = start else { return self.at(offset) };
        let device = self.rig.ledger().table.translate(self.at(start)).expect("mapped");
        device.wrapping_add(offset as u64).wrapping_sub(start as u64)
    }

    fn write(&mut self, start: usize, bytes: &[u8]) {
        self.host[start..][..bytes.len()].copy_from_slice(bytes);
        self.model.host[start..].iter_mut().zip(bytes).for_each(|(to, &byte)| *to = byte.into());
    }

    fn aim(&mut self, pointer: &Pointer) -> (Span, u64) {
        let value = self.at(pointer.value);
        self.write(pointer.range.start, &value.to_ne_bytes());
        (self.span(&pointer.range), value)
    }

    fn plan(&mut self, kind: &str, construct: &Construct) -> Result<Box<Plan<S>>> {
        self.history.0.push(format!("{kind}: {construct:?}"));
        let mut plan = Box::new(Plan::new());
        for clause in &construct.clauses {
            plan.push(Item::data(self.at(clause.base), self.span(&clause.range), clause.flags))?;
        }
        if let Some((range, pointer)) = &construct.private {
            let index = plan.push(Item::private(self.at(range.start), self.span(range), true))?;
            if let Some((pointer, value)) = pointer.as_ref().map(|pointer| self.aim(pointer)) {
                plan.attach(mapping::Pointer::new(pointer, value, value, true).within(index))?;
            }
        }
        for pointer in &construct.pointers {
            let always = pointer.always;
            let (pointer, value) = self.aim(pointer);
            plan.attach(mapping::Pointer::new(pointer, value, value, always))?;
        }
        Ok(plan)
    }

    /// The value of a construct that the model accepts too. A full storage may refuse any.
    fn agreed<T>(
        &mut self,
        actual: Result<T>,
        model: impl FnOnce(&mut Model) -> std::result::Result<(), Refused>,
    ) -> Option<T> {
        if matches!(actual, Err(Error::Full)) {
            self.full += 1;
            return None;
        }
        match (actual, model(&mut self.model)) {
            (Ok(value), Ok(())) => Some(value),
            // A construct that is wrong in both ways may be refused for either.
            (Err(Error::Extends { .. } | Error::NotPresent { .. }), Err(_)) => None,
            (actual, expected) => panic!("got {:?}, expected {expected:?}", actual.map(drop)),
        }
    }

    fn entered(&mut self, construct: &Construct, plan: &Plan<S>) {
        let mut model = std::mem::take(&mut self.model);
        model.enter(&construct.clauses, &construct.pointers, |start, at| self.on_device(start, at));
        self.model = model;
        for (clause, item) in construct.clauses.iter().zip(plan.items()) {
            let entry = self.model.entry_for(clause).map(|entry| entry.range.start);
            assert_eq!(item.device_base(), self.on_device(entry, clause.base), "{clause:?}");
        }
    }

    fn enter(&mut self) {
        let construct = self.variables.construct(&mut self.random, &MOTION);
        let construct = Construct { private: None, ..construct };
        let Ok(mut plan) = self.plan("enter", &construct) else { return };
        // SAFETY: here and in each construct below, the items lie in `host`.
        let entered = unsafe { self.rig.executor().enter(&mut plan) };
        if self.agreed(entered, |model| model.plan_entry(&construct.clauses).map(drop)).is_some() {
            self.entered(&construct, &plan);
        }
    }

    fn exit(&mut self, clauses: Vec<Clause>) {
        let construct = Construct { clauses, ..Construct::default() };
        let Ok(mut plan) = self.plan("exit", &construct) else { return };
        // SAFETY: see `enter`.
        let left = unsafe { self.rig.executor().exit(&mut plan) };
        self.agreed(left, |model| model.exit(&construct.clauses));
    }

    fn update(&mut self) {
        let mut clauses = self.variables.construct(&mut self.random, &MOTION[..4]).clauses;
        // No storage is named in both directions.
        let to = self.random.usize(..2);
        for clause in &mut clauses {
            clause.flags &= MapFlags::PRESENT;
            clause.flags |= [MapFlags::TO, MapFlags::FROM][(clause.base / 8 + to) % 2];
        }
        let construct = Construct { clauses, ..Construct::default() };
        let Ok(mut plan) = self.plan("update", &construct) else { return };
        // SAFETY: see `enter`.
        let updated = unsafe { self.rig.executor().update(&mut plan) };
        self.agreed(updated, |model| model.update(&construct.clauses));
    }

    fn update_strided(&mut self) {
        let variable = self.variables.any(&mut self.random);
        let (base, part) = (variable.range.start, Variables::section(variable, &mut self.random));
        let (row, pitch) = (8 * self.random.usize(1..3), 8 * self.random.usize(2..6));
        let flags = pick(&mut self.random, &[MapFlags::TO, MapFlags::FROM]);
        let starts = part.clone().step_by(pitch).filter(|start| start + row <= part.end).take(9);
        let rows: Vec<_> = starts.map(|at| Clause { base, range: at..at + row, flags }).collect();
        let mut shape = Strided::row(row as u64);
        shape.repeat(rows.len() as u64, pitch as u64, pitch as u64).unwrap();
        // Rows that touch are one range, which must lie in one entry.
        let whole = [Clause { base, range: part.start..part.start + row * rows.len(), flags }];
        let rows = if row == pitch { &whole[..] } else { &rows };
        self.history.0.push(format!("strided: {rows:?}"));
        let (executor, mut plan) = (self.rig.executor(), Box::new(Plan::new()));
        // SAFETY: see `enter`.
        let updated =
            unsafe { executor.update_strided(&mut plan, self.at(part.start), &shape, flags, 0) };
        self.agreed(updated, |model| model.update(rows));
    }

    /// Adds to some of what each clause names, but not to attached pointers. Returns the arguments.
    fn run_kernel_in_model(&mut self, clauses: &[Clause]) -> Vec<u64> {
        let mut words = Vec::new();
        for clause in clauses {
            let Some(entry) = self.model.entry_for(clause) else { continue };
            let (start, mut range) = (entry.range.start, common(&entry.range, &clause.range));
            let pointers = self.model.attached.range(..range.end);
            range.start = pointers.fold(range.start, |from, (_, &(end, _))| from.max(end));
            if range.is_empty() {
                continue;
            }
            let amount = self.random.u16(1..256);
            words.extend([
                self.on_device(Some(start), range.start),
                range.len() as u64,
                amount.into(),
            ]);
            let bytes = &mut self.model.entries.get_mut(&start).unwrap().bytes;
            for byte in &mut bytes[range.start - start..range.end - start] {
                *byte = if *byte == UNKNOWN { UNKNOWN } else { (*byte + amount) % 256 };
            }
        }
        words
    }

    fn check_private(&self, construct: &Construct, plan: &Plan<S>) {
        let Some((range, pointer)) = &construct.private else { return };
        let mut expected = self.model.host[range.clone()].to_vec();
        if let Some(pointer) = pointer {
            let pointee = self.model.pointed_at(pointer.value).map(|entry| entry.range.start);
            let value = self.on_device(pointee, pointer.value).to_ne_bytes().map(Byte::from);
            expected[pointer.range.start - range.start..][..8].copy_from_slice(&value);
        }
        let copy = plan.items()[construct.clauses.len()].device_base();
        compare("private", &mut expected, &self.device.peek(copy, range.len() as u64), range.start);
    }

    /// While it is open, other constructs may run, as they would on other threads.
    fn region(&mut self, depth: u32) {
        let construct = self.variables.construct(&mut self.random, &MOTION);
        let Ok(mut plan) = self.plan("region", &construct) else { return };
        let shared = self.device.info().has(Capabilities::EVENTS) && self.random.bool();
        // SAFETY: see `enter`.
        let begun = unsafe { self.rig.executor().begin_region(&mut plan, || shared) };
        let accepted = |model: &mut Model| model.plan_entry(&construct.clauses).map(drop);
        let Some(mut region) = self.agreed(begun, accepted) else { return };
        self.entered(&construct, &plan);
        let mut leaving = construct.clauses.clone();
        leaving.retain(|clause| self.model.entry_for(clause).is_some());
        leaving.iter_mut().for_each(|clause| clause.flags -= MapFlags::PRESENT);

        let words = self.run_kernel_in_model(&leaving);
        let (kernel, arguments) = (self.kernel, Arguments::Words(&words));
        let launch = Launch::single(kernel, arguments);
        // SAFETY: the kernel's ranges are mapped.
        unsafe { self.rig.executor().run_region(&mut region, &plan, &launch) }.unwrap();
        if shared || self.random.bool() {
            self.rig.executor().wait(region.lease()).unwrap();
            self.check_private(&construct, &plan);
            self.check();
        }
        while shared && depth < 3 && self.steps_left > 0 && self.random.bool() {
            self.step(depth + 1);
        }
        self.history.0.push(format!("end of the region at depth {depth}"));
        let ended = self.rig.executor().end_region(region, &mut plan);
        if ended == Err(Error::Full) {
            // It was abandoned: nothing comes back.
            self.full += 1;
            leaving.iter_mut().for_each(|clause| clause.flags -= MapFlags::FROM);
        } else {
            ended.unwrap();
        }
        self.model.exit(&leaving).unwrap();
    }

    fn check(&mut self) {
        compare("host", &mut self.model.host, &self.host, 0);
        let ledger = self.rig.ledger();
        let (entries, _, attached) = ledger.table.counts();
        assert_eq!((entries, attached), (self.model.entries.len(), self.model.attached.len()));
        let mut copies = Vec::new();
        for entry in self.model.entries.values_mut() {
            let span = self.host.span(entry.range.start as u64, entry.range.len() as u64);
            let mapping = ledger.table.mapping_from(span.start()).expect("mapped");
            assert_eq!((mapping.host, [mapping.dynamic, mapping.structured]), (span, entry.counts));
            let alignment = 1 << (self.host.at(entry.base as u64) | 4096).trailing_zeros();
            // One of an array's several sections keeps less.
            let alignment =
                if entry.base == entry.range.start { alignment } else { 64.min(alignment) };
            assert_eq!(mapping.device % alignment, span.start() % alignment);
            let copy = Span::new(mapping.device, span.len()).unwrap();
            assert!(ledger.heap.find(copy.start()).expect("allocated").span.covers(copy));
            let actual = self.device.peek(copy.start(), copy.len());
            compare("device", &mut entry.bytes, &actual, entry.range.start);
            copies.push((copy.start(), copy.end()));
        }
        copies.sort_unstable();
        assert!(copies.windows(2).all(|pair| pair[0].1 <= pair[1].0), "device copies overlap");
    }

    fn step(&mut self, depth: u32) {
        self.steps_left -= 1;
        let part = Variables::section(self.variables.any(&mut self.random), &mut self.random);
        let scribble: Vec<_> = part.clone().map(|_| self.random.u8(..)).collect();
        self.write(part.start, &scribble);
        match self.random.u8(..12) {
            0..2 => self.enter(),
            2..6 => {
                let flags = [&MOTION[1..], &[(MapFlags::DELETE, 4), (MapFlags::HOLD, 4)]].concat();
                let clauses = self.variables.construct(&mut self.random, &flags).clauses;
                self.exit(clauses);
            }
            6 => self.update(),
            7 => self.update_strided(),
            _ => self.region(depth),
        }
        self.check();
    }
}

/// Returns how many constructs found the storage full.
fn run<S: Storage>(mut random: Rng, steps: u64) -> u64
where
    Ledger<S>: Send,
{
    let lacking = Capabilities::from_bits_truncate(random.u32(..) & random.u32(..));
    let device = Simulated::new(Simulated::EVERYTHING - lacking);
    let mut rig = Rig::<S>::new(&device);
    rig.tuning.staging_bytes = pick(&mut random, &[0, 8, 256, 4096, 100_000]);
    rig.threads = pick(&mut random, &[1, 1, 1, 2]);
    rig.tuning.pin_mapped = pick(&mut random, &[PinMapped::Never, PinMapped::IfPossible]);
    // SAFETY: the simulated device runs no image.
    let program = unsafe { rig.executor().load(b"any", &mut String::new()) }.unwrap();
    let kernel = rig.executor().kernel(program, c"add").unwrap().unwrap();
    let variables = Variables::new(&mut random);
    let host = HostBuffer::new(variables.end(), random.u64(..));
    let model = Model { host: host.iter().map(|&byte| byte.into()).collect(), ..Model::default() };
    let mut world = World {
        device: &device,
        rig,
        kernel,
        host,
        variables,
        model,
        random,
        steps_left: steps,
        full: 0,
        history: History::default(),
    };
    while world.steps_left > 0 {
        world.step(0);
    }
    for entry in world.model.entries.clone().into_values() {
        let clause = |flags| Clause { base: entry.base, range: entry.range.clone(), flags };
        world.exit(vec![clause(MapFlags::DELETE), clause(MapFlags::DELETE | MapFlags::HOLD)]);
    }
    world.check();
    let ledger = world.rig.ledger();
    assert_eq!((ledger.table.counts(), ledger.pins().counts()), ((0, 0, 0), (0, 0)));
    let stats = ledger.heap.stats(Pool::Device);
    assert_eq!((stats.requested, stats.deferred), (0, 0));
    drop(ledger);
    world.rig.shut_down().unwrap();
    world.full
}

#[test]
fn growable_storage_follows_the_rules() {
    for_seeds(100, 200, |random, steps| assert_eq!(run::<Growable>(random, steps), 0));
}

#[test]
fn fixed_storage_follows_them_or_refuses_and_changes_nothing() {
    let mut full = 0;
    for_seeds(100, 200, |random, steps| full += run::<Fixed<12, 12>>(random, steps));
    assert!(full > 0, "the storage was never full");
}

#[test]
fn compact_storage_does_the_same() {
    for_seeds(30, 200, |random, steps| _ = run::<Compact<24, 12>>(random, steps));
}
