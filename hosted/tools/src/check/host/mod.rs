//! Finds a section or copy that leaves the host memory which it starts in, or that names freed memory.
//!
//! | Module | Job |
//! |---|---|
//! | `heap` | The blocks from `malloc`, which the preloaded `liboutboard_malloc.so` knows |
//! | `statics` | Static variables, by their symbols |
//! | `stack` | The frames of this thread |
//! | `mend` | Words the clause that would fit |
//!
//! A front end shows each section here before it is mapped, so that the mistake is reported at its
//! clause and before a mapper has read anything. Every copy is looked at too, before it is made. A
//! copy that is wrong is never made: the program is ended.

mod heap;
mod mend;
mod stack;
mod statics;

#[cfg(target_arch = "x86_64")]
pub(super) use heap::stop_walking_stacks;
pub use mend::Section;
pub(super) use statics::starts_as_zeros;

use super::findings::{Act, Finding};
use crate::{Site, counted, names};
use core::cell::Cell;
use heap::Block;
use mend::Clause;
use outboard_core::Span;
use outboard_core::driver::Direction;
use outboard_core::internal::{Step, Work};
use outboard_core::mapping::MapFlags;
use outboard_core::observe::Happening;
use outboard_engine::observers::is_housekeeping;
use outboard_engine::settings;
use rustix::mm::{MsyncFlags, msync};
use stack::Misfit;

/// The command's status when it has found an error.
const FOUND_ERRORS: i32 = 1;

/// What a range should have stayed in.
enum Home {
    Block(Block),
    Static(statics::Variable),
    Frame(Span),
}

enum Mistake {
    Leaves(Home),
    Freed(Block),
    /// It is on the stack, below the program's innermost frame.
    Returned,
    Unmapped,
}

impl Home {
    fn span(&self) -> Span {
        match self {
            Self::Block(block) => block.span,
            Self::Static(variable) => variable.span,
            Self::Frame(span) => *span,
        }
    }
}

/// What is wrong with `range`, if that is certain. Memory of which nothing is known is taken to be
/// right, as is a range that lies wholly in some other object than `base`: programs shift pointers so
/// that an array starts at an index of their choice.
fn find_mistake(base: u64, range: Span, is_clause: bool) -> Option<Mistake> {
    let (start, last) = (range.start(), range.end() - 1);
    let at_start = heap::blocks_at(start);
    if at_start.iter().flatten().any(|block| !block.is_freed && block.span.covers(range)) {
        return None;
    }
    let variable = statics::around(start);
    if variable.as_ref().is_some_and(|variable| variable.span.covers(range)) {
        return None;
    }
    // A range that starts a little early starts in the allocator's header, which is in no block.
    let others = [(start | 15).saturating_add(1).min(last), last].map(heap::blocks_at);
    let at_base = heap::blocks_at(base);
    let blocks = || [at_base, at_start].into_iter().chain(others).flatten().flatten();
    let is_touched = |span: Span| span.start() <= last && start < span.end().max(span.start() + 1);
    // If it misses its array altogether, only its being near shows that the pointer was not shifted.
    let is_near = |span: Span| {
        let gap = start.saturating_sub(span.end()).max(span.start().saturating_sub(range.end()));
        span.start() == base && gap <= span.len().max(4096)
    };
    let touched = blocks().find(|block| is_touched(block.span));
    let near = blocks().find(|block| !block.is_freed && is_near(block.span));
    if let Some(block) = near.or(touched) {
        return Some(match block.is_freed {
            true => Mistake::Freed(block),
            false => Mistake::Leaves(Home::Block(block)),
        });
    }
    let of_base = statics::around(base).filter(|it| is_touched(it.span));
    if let Some(variable) = of_base.or(variable) {
        return Some(Mistake::Leaves(Home::Static(variable)));
    }
    match stack::misfit(base, range, is_clause)? {
        Misfit::Leaves(frame) => Some(Mistake::Leaves(Home::Frame(frame))),
        Misfit::Returned => Some(Mistake::Returned),
    }
}

/// The live block or the static variable that holds `address`.
pub(super) fn array_around(address: u64) -> Option<Span> {
    let block = heap::blocks_at(address).into_iter().flatten().find(|block| !block.is_freed);
    block.map(|it| it.span).or_else(|| Some(statics::around(address)?.span))
}

/// Whether the process has no memory at all at some address of the range.
fn has_hole(range: Span) -> bool {
    let start = range.start() & !(rustix::param::page_size() as u64 - 1);
    let (pages, len) = (core::ptr::without_provenance_mut(start as usize), range.end() - start);
    // SAFETY: with this flag Linux only looks the pages up.
    let asked = unsafe { msync(pages, len as usize, MsyncFlags::ASYNC) };
    asked == Err(rustix::io::Errno::NOMEM)
}

/// Adds where a block was allocated and freed, as far as that is known.
fn with_history(mut finding: Finding, block: &Block) -> Finding {
    for (verb, site) in [("allocated", block.allocated_at()), ("freed", block.freed_at())] {
        finding = site.into_iter().fold(finding, |finding, site| finding.at(verb, site));
    }
    finding
}

/// Where the program freed the host memory at `address`, if it did so lately.
pub(super) fn freed_at(address: u64) -> Option<Site> {
    heap::blocks_at(address).iter().flatten().find_map(Block::freed_at)
}

/// `what` is the words for a section that has no name, and `verb` what is done with it.
fn describe(mistake: &Mistake, section: &Section, what: &str, verb: &str) -> Finding {
    let (variable, range) = (names::variable(section.label), section.host);
    let name = variable.as_ref().map(|variable| &*variable.name);
    let size = counted(range.len(), "byte");
    let subject = name.map_or_else(|| format!("{what} of {size}"), |it| format!("{it} ({size})"));
    let act = Act::now(settings().allocation_traces);
    let error = |kind, complaint: &str| {
        Finding::error(kind, format_args!("{subject} {complaint}")).about(name).act(verb, &act)
    };
    let home = match mistake {
        Mistake::Leaves(home) => home,
        Mistake::Freed(block) => {
            let size = counted(block.span.len(), "byte");
            let finding = error("host freed", &format!("is in a freed host allocation of {size}"));
            return with_history(finding, block).mend("free the host's memory only after this");
        }
        Mistake::Returned => {
            return error("host freed", "is on the stack of a function that has returned")
                .mend("make the array static, or allocate it");
        }
        Mistake::Unmapped => {
            return error("host bounds", "is not all in the host's memory")
                .note(format_args!("the process has no pages for some of {range}"))
                .mend("correct the pointer or the length");
        }
    };
    let (span, size) = (home.span(), counted(home.span().len(), "byte"));
    let place = match home {
        Home::Block(_) => format!("its host allocation of {size}"),
        Home::Static(variable) => format!("the host's variable {} of {size}", variable.name()),
        Home::Frame(_) => format!("its function's stack frame of {size}"),
    };
    let before = span.start().saturating_sub(range.start());
    let after = range.end().saturating_sub(span.end());
    let how = if before != 0 { "starts before" } else { "runs past the end of" };
    let mut finding = error("host bounds", &format!("{how} {place}"));
    for (bytes, side) in [(before, "before the start"), (after, "past the end")] {
        if bytes != 0 {
            finding = finding.note(format_args!("it reaches {} {side}", counted(bytes, "byte")));
        }
    }
    let is_update = crate::current().is_some_and(|call| call.name == "target update");
    let clause = Clause { section, text: name, is_update };
    match home {
        Home::Block(block) => with_history(finding, block).mend(clause.within(span)),
        Home::Static(_) => finding.mend(clause.within(span)),
        // A frame holds other variables too, so it does not tell how long the array is.
        Home::Frame(_) => finding.mend("name no more than the local array has"),
    }
}

/// Reports it, and ends the program unless the user has suppressed it.
fn stop(finding: Finding) {
    let is_suppressed = finding.is_suppressed();
    finding.report();
    if !is_suppressed {
        outboard_engine::take_leave(format_args!("the program is ended before that copy is made"));
        // SAFETY: it has no preconditions. Exit handlers would use the construct that is half done.
        unsafe { libc::_exit(FOUND_ERRORS) }
    }
}

/// Looks at a section that a construct is about to map, while the checker is on. `is_mapped` tells
/// whether the device has a copy of its start already.
#[cold]
pub fn check_section(section: &Section, is_mapped: impl Fn() -> bool) {
    if section.host.is_empty() || section.host.start() == 0 {
        return;
    }
    let mistake = match find_mistake(section.base, section.host, true) {
        None => return,
        // The address still names the device's copy. It is a mistake only if something is copied.
        Some(Mistake::Freed(_) | Mistake::Returned) if is_mapped() => return,
        Some(mistake) => mistake,
    };
    let finding = describe(&mistake, section, "a section", "mapped");
    match section.flags.intersects(MapFlags::TO | MapFlags::FROM) {
        true => stop(finding),
        false => finding.report(),
    }
}

fn check_copy(direction: Direction, [to, from]: [(u64, u64); 2], label: usize) {
    let ((base, len), flags, what) = match direction {
        Direction::ToDevice => (from, MapFlags::TO, "an upload"),
        Direction::ToHost => (to, MapFlags::FROM, "a download"),
        Direction::OnDevice => return,
    };
    let Some(host) = Span::new(base, len).filter(|host| !host.is_empty()) else { return };
    let mistake = find_mistake(base, host, false).or_else(|| {
        let is_known = heap::blocks_at(base)[0].is_some() || stack::is_near(host);
        (!is_known && has_hole(host)).then_some(Mistake::Unmapped)
    });
    if let Some(mistake) = mistake {
        stop(describe(&mistake, &Section { base, host, flags, label }, what, "copied"));
    }
}

/// This must see a copy before anything else reads its host memory.
pub(super) fn observe(happening: &Happening<'_>) {
    thread_local! {
        /// A strided copy is told of twice: with its label, and then with its shape.
        static LABEL: Cell<usize> = const { Cell::new(0) };
    }
    match *happening {
        Happening::Copied { direction, to, from, len, label } if !is_housekeeping() => {
            LABEL.set(label);
            check_copy(direction, [(to, len), (from, len)], label);
        }
        Happening::Step(Step::Submitting {
            work: Work::Rows { direction, to, from, shape },
            ..
        }) if !is_housekeeping() => {
            let (to_len, from_len) = shape.extents();
            check_copy(direction, [(to, to_len), (from, from_len)], LABEL.get());
        }
        _ => {}
    }
}
