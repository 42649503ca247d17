//! The host's blocks, as `liboutboard_malloc.so` knows them. Without that library there are none.

use crate::Site;
use core::mem::transmute;
use outboard_core::Span;
use outboard_process::{exports, files};
use std::sync::OnceLock;

/// The most blocks that are looked at for one address. More than one is rare.
const MOST_BLOCKS: usize = 3;
const MOST_CALLS: usize = 16;

/// hosted/malloc/src/lib.rs describes these functions.
struct Library {
    blocks: ListBlocks,
    calls: ListCalls,
    stop_walking: extern "C" fn(),
}

type ListBlocks = unsafe extern "C" fn(u64, *mut [u64; 3], usize) -> usize;
type ListCalls = unsafe extern "C" fn(u64, bool, *mut usize, usize) -> usize;

fn library() -> Option<&'static Library> {
    static LIBRARY: OnceLock<Option<Library>> = OnceLock::new();
    let find = || {
        files::find_mapped(|file| {
            let blocks = exports::function(file, c"outboard_host_blocks")?;
            let calls = exports::function(file, c"outboard_host_calls")?;
            let stop = exports::function(file, c"outboard_host_stop_walking")?;
            let [blocks, calls, stop] =
                [blocks, calls, stop].map(outboard_engine::raw::pointer::<()>);
            // SAFETY: these are the functions' types, and a preloaded library is never unloaded.
            Some(unsafe {
                Library {
                    blocks: transmute::<*mut (), ListBlocks>(blocks),
                    calls: transmute::<*mut (), ListCalls>(calls),
                    stop_walking: transmute::<*mut (), extern "C" fn()>(stop),
                }
            })
        })
    };
    LIBRARY.get_or_init(find).as_ref()
}

/// For a copy that runs ahead, where each access to the stack may be a single step.
#[cfg_attr(not(target_arch = "x86_64"), allow(dead_code, reason = "only x86-64 can run ahead"))]
pub(in crate::check) fn stop_walking_stacks() {
    library().inspect(|it| (it.stop_walking)());
}

/// Memory from `malloc` or its like, with the size that was asked for.
#[derive(Clone, Copy)]
pub(super) struct Block {
    pub(super) span: Span,
    pub(super) is_freed: bool,
}

/// The blocks that hold an address.
pub(super) fn blocks_at(address: u64) -> [Option<Block>; MOST_BLOCKS] {
    let mut found = [[0; 3]; MOST_BLOCKS];
    // SAFETY: the list has that much room.
    let list = |it: &Library| unsafe { (it.blocks)(address, found.as_mut_ptr(), MOST_BLOCKS) };
    library().map(list);
    found.map(|[start, size, freed]| {
        let span = Span::new(start, size).filter(|_| start != 0)?;
        Some(Block { span, is_freed: freed != 0 })
    })
}

impl Block {
    pub(super) fn allocated_at(&self) -> Option<Site> {
        self.site(false)
    }

    pub(super) fn freed_at(&self) -> Option<Site> {
        self.is_freed.then(|| self.site(true))?
    }

    fn site(&self, of_free: bool) -> Option<Site> {
        let (library, mut calls) = (library()?, [0; MOST_CALLS]);
        // SAFETY: the list has that much room.
        let count =
            unsafe { (library.calls)(self.span.start(), of_free, calls.as_mut_ptr(), MOST_CALLS) };
        let wrapper = files::at(library.calls as usize as u64)?.addresses;
        let calls = calls.into_iter().take(count).filter(|&it| !wrapper.contains(&(it as u64)));
        Site::in_programs_source(&Vec::from_iter(calls))
    }
}
