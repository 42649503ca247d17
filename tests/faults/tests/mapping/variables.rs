//! A pretend program's variables, and random constructs that name them.

use crate::model::{Clause, Pointer};
use crate::seeds::pick;
use fastrand::Rng;
use outboard_core::mapping::MapFlags;
use std::ops::Range;

/// A structure starts with a pointer, a word, and a descriptor of three words.
const POINTERS: [Range<usize>; 2] = [0..8, 16..40];

pub struct Variable {
    pub range: Range<usize>,
    is_structure: bool,
}

/// One construct's clauses and attachments, and for a region the variable that it makes private.
#[derive(Debug, Default)]
pub struct Construct {
    pub clauses: Vec<Clause>,
    pub pointers: Vec<Pointer>,
    pub private: Option<(Range<usize>, Option<Pointer>)>,
}

pub struct Variables(pub Vec<Variable>);

impl Variables {
    /// Structures and arrays, many of them neighbours, and some too large to be packed.
    pub fn new(random: &mut Rng) -> Self {
        let mut end = 0usize;
        let variables = (0..random.usize(3..20)).map(|_| {
            let (is_structure, large) = (random.u8(..3) == 0, random.u8(..12) == 0);
            let align = 1 << random.usize(if is_structure { 3 } else { 0 }..9);
            let start = end.next_multiple_of(if random.u8(..20) == 0 { 4096 } else { align });
            let longest = if large { 20_000 } else { pick(random, &[8, 100, 1000]) };
            let len = random.usize(longest / 2..longest);
            end = start + if is_structure { 40 + len / 8 * 8 } else { len };
            Variable { range: start..end, is_structure }
        });
        Self(variables.collect())
    }

    pub fn end(&self) -> usize {
        self.0.last().unwrap().range.end
    }

    pub fn any(&self, random: &mut Rng) -> &Variable {
        &self.0[random.usize(..self.0.len())]
    }

    /// A part of the variable that cuts no word of a structure.
    pub fn section(variable: &Variable, random: &mut Rng) -> Range<usize> {
        let Range { start, end } = variable.range;
        let unit = if variable.is_structure { 8 } else { 1 };
        let units = (end - start) / unit;
        let first = random.usize(..units);
        start + first * unit..start + random.usize(first + 1..=units) * unit
    }

    fn pointer_in(&self, variable: &Variable, random: &mut Rng) -> Option<Pointer> {
        let member = &POINTERS[random.usize(..POINTERS.len())];
        let range = variable.range.start + member.start..variable.range.start + member.end;
        let pointee = &self.any(random).range;
        let value = if random.bool() { pointee.start } else { random.usize(pointee.clone()) };
        variable.is_structure.then(|| Pointer { range, value, always: random.u8(..4) == 0 })
    }

    /// Each clause has each of `flags` with the chance of one in the number beside it.
    pub fn construct(&self, random: &mut Rng, flags: &[(MapFlags, u8)]) -> Construct {
        let mut construct = Construct::default();
        let mut named: Vec<_> = self.0.iter().collect();
        random.shuffle(&mut named);
        for variable in named.into_iter().take(pick(random, &[1, 2, 4, 8])) {
            let clauses = pick(random, &[1, 1, 1, 2, 3]);
            for _ in 0..clauses {
                let drawn = flags.iter().filter(|(_, odds)| random.u8(..*odds) == 0);
                let mut flags: MapFlags = drawn.map(|(flag, _)| *flag).collect();
                // Beside another clause for the variable, what these two mean depends on the order.
                if clauses > 1 {
                    flags -= MapFlags::PRESENT | MapFlags::IMPLICIT;
                }
                let part = Self::section(variable, random);
                let range = match random.u8(..10) {
                    0 => part.start..part.start,
                    1..4 => part,
                    _ => variable.range.clone(),
                };
                construct.clauses.push(Clause { base: variable.range.start, range, flags });
            }
            construct.pointers.extend(self.pointer_in(variable, random));
        }
        random.shuffle(&mut construct.clauses);
        let private = self.any(random);
        if random.u8(..3) == 0 {
            construct.private = Some((private.range.clone(), self.pointer_in(private, random)));
        }
        construct
    }
}
