//! OpenMP's rules for map clauses, byte by byte, with no care for speed.

use outboard_core::mapping::MapFlags;
use std::collections::BTreeMap;
use std::ops::Range;

/// A byte, or [`UNKNOWN`].
pub type Byte = u16;
/// Device memory that nobody has written.
pub const UNKNOWN: Byte = 256;

/// A map clause. Addresses are offsets into the host's memory.
#[derive(Clone, Debug)]
pub struct Clause {
    pub base: usize,
    pub range: Range<usize>,
    pub flags: MapFlags,
}

/// A pointer or descriptor, and the address in it.
#[derive(Clone, Debug)]
pub struct Pointer {
    pub range: Range<usize>,
    pub value: usize,
    pub always: bool,
}

#[derive(Clone)]
pub struct Entry {
    pub base: usize,
    pub range: Range<usize>,
    /// Dynamic and structured.
    pub counts: [u32; 2],
    pub bytes: Vec<Byte>,
}

#[derive(Debug, PartialEq)]
pub enum Refused {
    Extends,
    NotPresent,
}

#[derive(Default)]
pub struct Model {
    pub host: Vec<Byte>,
    pub entries: BTreeMap<usize, Entry>,
    /// By start: the end, and the value on the device.
    pub attached: BTreeMap<usize, (usize, u64)>,
}

pub fn common(a: &Range<usize>, b: &Range<usize>) -> Range<usize> {
    a.start.max(b.start)..a.end.min(b.end)
}

fn covers(outer: &Range<usize>, inner: &Range<usize>) -> bool {
    outer.start <= inner.start && inner.end <= outer.end
}

impl Model {
    /// The entry that a pointer to `address` finds.
    pub fn pointed_at(&self, address: usize) -> Option<&Entry> {
        self.entries.values().find(|e| address < e.range.end).filter(|e| e.base <= address)
    }

    fn overlapping(&self, range: &Range<usize>) -> Option<&Entry> {
        self.entries.values().find(|entry| !common(&entry.range, range).is_empty())
    }

    /// The entry that a clause names.
    pub fn entry_for(&self, clause: &Clause) -> Option<&Entry> {
        if clause.range.is_empty() {
            return self.pointed_at(clause.range.start);
        }
        let partial = clause.flags.contains(MapFlags::IMPLICIT);
        self.overlapping(&clause.range).filter(|e| partial || covers(&e.range, &clause.range))
    }

    fn check_present(&self, clauses: &[Clause]) -> Result<(), Refused> {
        let absent =
            |c: &Clause| c.flags.contains(MapFlags::PRESENT) && self.entry_for(c).is_none();
        if clauses.iter().any(absent) { Err(Refused::NotPresent) } else { Ok(()) }
    }

    /// The ranges, each with its base, that entering would map anew.
    pub fn plan_entry(&self, clauses: &[Clause]) -> Result<Vec<(usize, Range<usize>)>, Refused> {
        let mut fresh = Vec::<(usize, Range<usize>)>::new();
        for clause in clauses.iter().filter(|c| !c.range.is_empty() && self.entry_for(c).is_none())
        {
            if self.overlapping(&clause.range).is_some() {
                return Err(Refused::Extends);
            }
            self.check_present(std::slice::from_ref(clause))?;
            let mut range = clause.range.clone();
            while let Some(at) = fresh.iter().position(|f| !common(&f.1, &range).is_empty()) {
                let (_, other) = fresh.remove(at);
                range = range.start.min(other.start)..range.end.max(other.end);
            }
            fresh.push((clause.base, range));
        }
        self.check_present(clauses).map(|()| fresh)
    }

    /// `on_device` gives the device address of an offset, by way of the entry that starts there.
    pub fn enter(
        &mut self,
        clauses: &[Clause],
        pointers: &[Pointer],
        on_device: impl Fn(Option<usize>, usize) -> u64,
    ) {
        let fresh = self.plan_entry(clauses).expect("was accepted");
        for (base, range) in fresh.iter().cloned() {
            let bytes = vec![UNKNOWN; range.len()];
            self.entries.insert(range.start, Entry { base, range, counts: [0; 2], bytes });
        }
        let is_new = |start: usize| fresh.iter().any(|(_, range)| range.start == start);
        for (start, structured) in self.counts_named(clauses) {
            self.entries.get_mut(&start).unwrap().counts[structured] += 1;
        }
        for pointer in pointers {
            let holder =
                self.overlapping(&pointer.range).filter(|e| covers(&e.range, &pointer.range));
            let Some(holder) = holder.map(|entry| entry.range.start) else { continue };
            let pointee = self.pointed_at(pointer.value).map(|entry| entry.range.start);
            if pointer.always || pointee.is_some_and(|pointee| is_new(pointee) || is_new(holder)) {
                let value = on_device(pointee, pointer.value);
                self.attached.insert(pointer.range.start, (pointer.range.end, value));
                self.upload(holder, &pointer.range);
            }
        }
        for (start, clause) in self.found(clauses) {
            if clause.flags.contains(MapFlags::TO)
                && (is_new(start) || clause.flags.contains(MapFlags::ALWAYS))
            {
                self.upload(start, &clause.range);
            }
        }
    }

    pub fn exit(&mut self, clauses: &[Clause]) -> Result<(), Refused> {
        self.check_present(clauses)?;
        for (start, structured) in self.counts_named(clauses) {
            let count = &mut self.entries.get_mut(&start).unwrap().counts[structured];
            *count = count.saturating_sub(1);
        }
        let found = self.found(clauses);
        for (start, clause) in found.iter().filter(|(_, c)| c.flags.contains(MapFlags::DELETE)) {
            let structured = usize::from(clause.flags.contains(MapFlags::HOLD));
            self.entries.get_mut(start).unwrap().counts[structured] = 0;
        }
        for (start, clause) in found {
            if clause.flags.contains(MapFlags::FROM)
                && (self.entries[&start].counts == [0; 2]
                    || clause.flags.contains(MapFlags::ALWAYS))
            {
                self.download(start, &clause.range);
            }
        }
        for (_, gone) in self.entries.extract_if(.., |_, entry| entry.counts == [0; 2]) {
            self.attached.retain(|pointer, _| !gone.range.contains(pointer));
        }
        Ok(())
    }

    pub fn update(&mut self, clauses: &[Clause]) -> Result<(), Refused> {
        self.check_present(clauses)?;
        let (to, from): (Vec<_>, Vec<_>) =
            self.found(clauses).into_iter().partition(|(_, c)| c.flags.contains(MapFlags::TO));
        to.into_iter().for_each(|(start, clause)| self.upload(start, &clause.range));
        from.into_iter().for_each(|(start, clause)| self.download(start, &clause.range));
        Ok(())
    }

    fn found<'c>(&self, clauses: &'c [Clause]) -> Vec<(usize, &'c Clause)> {
        clauses.iter().filter_map(|c| Some((self.entry_for(c)?.range.start, c))).collect()
    }

    /// A construct changes each count of an entry once, however many clauses name it.
    fn counts_named(&self, clauses: &[Clause]) -> std::collections::BTreeSet<(usize, usize)> {
        let count = |c: &Clause| usize::from(c.flags.contains(MapFlags::HOLD));
        self.found(clauses).into_iter().map(|(start, clause)| (start, count(clause))).collect()
    }

    fn upload(&mut self, start: usize, range: &Range<usize>) {
        let entry = self.entries.get_mut(&start).unwrap();
        let range = common(range, &entry.range);
        for at in range.clone() {
            entry.bytes[at - start] = self.host[at];
        }
        for (&pointer, &(_, value)) in self.attached.iter().filter(|(at, _)| range.contains(at)) {
            entry.bytes[pointer - start..][..8]
                .copy_from_slice(&value.to_ne_bytes().map(Byte::from));
        }
    }

    fn download(&mut self, start: usize, range: &Range<usize>) {
        let entry = &self.entries[&start];
        for at in common(range, &entry.range) {
            if self.attached.range(..=at).next_back().is_none_or(|(_, &(end, _))| end <= at) {
                self.host[at] = entry.bytes[at - start];
            }
        }
    }
}
