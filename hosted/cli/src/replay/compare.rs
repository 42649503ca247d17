//! Compares what a replay left with what the recorded launch left.

use super::stage::Stage;
use anyhow::Result;
use core::fmt;
use outboard_core::Span;
use outboard_engine::report::printable;
use outboard_tools::record::{Label, PIECE, Peephole, Pieces, Recording, Region, Sort};
use outboard_tools::{Progress, demangle};
use std::collections::BTreeMap;

/// Numbers that are further apart than this were not merely rounded in another order.
const CLOSE: f64 = 1e-3;

/// How one variable or allocation differs.
#[derive(Debug, PartialEq)]
pub(super) struct Difference {
    name: String,
    len: u64,
    pub(super) bytes: u64,
    /// The offset of the first, with its recorded and its replayed value.
    first: (u64, u8, u8),
    /// The greatest relative difference, were they doubles and were they floats.
    apart: [f64; 2],
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, len, bytes, first: (offset, recorded, replayed), apart } = self;
        write!(
            f,
            "{}: {bytes} of {len} bytes, the first at offset {offset} ({recorded:#04x} recorded, {replayed:#04x} now)",
            printable(name)
        )?;
        for (apart, kind) in
            apart.iter().zip(["doubles", "floats"]).filter(|(apart, _)| **apart < CLOSE)
        {
            write!(f, "; as {kind}, within a relative {apart:.1e}")?;
        }
        Ok(())
    }
}

/// How far apart the numbers of `N` bytes around `at` are, relatively. Integers read as subnormal.
fn apart<const N: usize>(sides: [&[u8]; 2], at: usize, value: fn([u8; N]) -> Option<f64>) -> f64 {
    match sides.map(|side| value(*side[at / N * N..].first_chunk()?)) {
        [Some(a), Some(b)] => (a - b).abs() / a.abs().max(b.abs()),
        _ => f64::INFINITY,
    }
}

/// The differences so far, by the recorded address of what differs.
pub(super) struct Differences<'a> {
    /// In rising order.
    labels: Vec<&'a Label>,
    pub(super) found: BTreeMap<(u64, bool), Difference>,
}

impl<'a> Differences<'a> {
    fn new(labels: &'a [Label]) -> Self {
        let mut labels: Vec<_> = labels.iter().collect();
        labels.sort_by_key(|label| label.span.start());
        Self { labels, found: BTreeMap::new() }
    }

    fn name(region: &Region, label: Option<&Label>) -> String {
        match label {
            Some(label) => label.name.clone(),
            None if region.sort == Sort::Variable => demangle(&region.name),
            None => format!("the allocation at {:#x}", region.span.start()),
        }
    }

    fn add(&mut self, region: &Region, offset: u64, recorded: &[u8], replayed: &[u8]) {
        for at in (0..recorded.len()).filter(|&at| recorded[at] != replayed[at]) {
            let address = region.span.start() + offset + at as u64;
            let after = self.labels.partition_point(|label| label.span.start() <= address);
            let label =
                self.labels[..after].last().copied().filter(|label| label.span.holds(address));
            let whole: Span = label.map_or(region.span, |label| label.span);
            let difference =
                self.found.entry((whole.start(), label.is_some())).or_insert_with(|| Difference {
                    name: Self::name(region, label),
                    len: whole.len(),
                    bytes: 0,
                    first: (address - whole.start(), recorded[at], replayed[at]),
                    apart: [0.0; 2],
                });
            let sides = [recorded, replayed];
            let doubles = apart(sides, at, |bytes| {
                Some(f64::from_le_bytes(bytes)).filter(|it| it.is_normal())
            });
            let floats = apart(sides, at, |bytes| {
                Some(f32::from_le_bytes(bytes)).filter(|it| it.is_normal()).map(f64::from)
            });
            difference.bytes += 1;
            difference.apart = [difference.apart[0].max(doubles), difference.apart[1].max(floats)];
        }
    }
}

/// Whether what a kernel leaves here is no result. GCC's device runtime keeps counts of teams and
/// threads in its variables.
fn is_bookkeeping(region: &Region) -> bool {
    region.sort == Sort::Scratch || region.name.starts_with("gomp_")
}

/// What one run did.
pub(super) struct Comparison<'a> {
    pub(super) differences: Differences<'a>,
    /// Bytes that were compared.
    pub(super) compared: u64,
    /// The regions, by number, that may not be as they were before it.
    pub(super) written: Vec<usize>,
}

/// Compares the device's memory with the recorded output; if there is none, with the input.
pub(super) fn compare<'a>(
    stage: &Stage<'_>,
    recording: &'a Recording,
    after: Option<&Pieces>,
) -> Result<Comparison<'a>> {
    let mut result = Comparison {
        differences: Differences::new(&recording.labels),
        compared: 0,
        written: Vec::new(),
    };
    let mut progress =
        Progress::new("comparing", recording.regions.iter().map(Region::recorded_len).sum());
    let (mut peephole, mut recorded) = (Peephole::new(stage.device)?, vec![0; PIECE]);
    for (number, region) in recording.regions.iter().enumerate() {
        let mut written = after.is_some_and(|after| after.has_any_of(number));
        if is_bookkeeping(region) {
            result.written.push(number);
            continue;
        }
        stage.read(&mut peephole, region, |offset, replayed| {
            let recorded = &mut recorded[..replayed.len()];
            let changed = after.map_or(Ok(false), |after| after.read(number, offset, recorded))?;
            match changed || recording.before.read(number, offset, recorded)? {
                true => stage.mend(region.span.start() + offset, recorded),
                false => recorded.fill(0),
            }
            written |= recorded != replayed;
            if after.is_some() && recorded != replayed {
                result.differences.add(region, offset, recorded, replayed);
            }
            result.compared += replayed.len() as u64;
            progress.reach(result.compared);
            Ok(())
        })?;
        result.written.extend(written.then_some(number));
    }
    Ok(result)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn differences_are_told_by_variable_and_as_numbers_if_they_are_close() {
        let span = |start, len| Span::new(start, len).unwrap();
        let region = Region { span: span(0x1000, 40), sort: Sort::Device, name: String::new() };
        let labels = [(0x1018, "count"), (0x1010, "sum")]
            .map(|(start, name)| Label { span: span(start, 8), name: name.into() });
        let recorded = [0, 3f64.to_bits(), 1000, 5].map(u64::to_le_bytes);
        let replayed = [0, 3f64.next_up().to_bits(), 1001, 0x105].map(u64::to_le_bytes);
        let mut differences = Differences::new(&labels);
        differences.add(&region, 8, recorded.as_flattened(), replayed.as_flattened());
        assert_eq!(
            differences.found.values().map(ToString::to_string).collect::<Vec<_>>(),
            [
                "the allocation at 0x1000: 1 of 40 bytes, the first at offset 33 (0x00 recorded, 0x01 now)",
                "sum: 1 of 8 bytes, the first at offset 0 (0x00 recorded, 0x01 now); as doubles, within a relative 1.5e-16",
                "count: 1 of 8 bytes, the first at offset 0 (0xe8 recorded, 0xe9 now)",
            ]
        );
    }
}
