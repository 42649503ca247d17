//! The copies of a region under libgomp, beside a device whose memory is an array.

use outboard_core::Span;
use outboard_core::internal::region::{Download, Item, RegionCopies};
use outboard_core::testing::Runner;
use outboard_core::testing::proptest::prelude::*;

const BLOCK: u64 = 1 << 12;

fn with_block(items: &[Item], len: u64) -> RegionCopies {
    let mut region = RegionCopies::new(items.iter().copied());
    region.note_block(Span::new(BLOCK, len).unwrap());
    region
}

#[derive(Clone, Debug)]
enum Step {
    Launch,
    Write(u64),
    Download { from: u64, len: u64, fails: bool },
}

fn step() -> impl Strategy<Value = Step> {
    let (place, len) =
        (prop_oneof![0..3 * BLOCK, 0..40 * BLOCK], prop_oneof![0..64u64, 0..40_000u64]);
    prop_oneof![
        1 => Just(Step::Launch),
        1 => place.clone().prop_map(Step::Write),
        6 => (place, len, prop::bool::weighted(0.1))
            .prop_map(|(from, len, fails)| Step::Download { from, len, fails }),
    ]
}

#[test]
fn every_download_gets_the_bytes_that_the_device_has() {
    Runner::new(64, 40).check((1..32 * BLOCK).boxed(), step().boxed(), &|&size, steps| {
        let mut region = with_block(&[Item::Result(8); 30], size);
        let mut device: Vec<u8> = (0..50 * BLOCK).map(|at| (at % 251) as u8).collect();
        let (mut buffer, mut is_launched) = (Vec::<u8>::new(), false);
        let range = |start: u64, len: u64| start as usize..(start + len) as usize;
        for step in steps.iter().cloned() {
            match step {
                Step::Launch => {
                    device[range(BLOCK, size)].rotate_left(1);
                    region.note_launch();
                    is_launched = true;
                }
                Step::Write(at) => {
                    device[range(at, BLOCK)].reverse();
                    region.note_write();
                }
                Step::Download { from, len, fails } => match region.download(from, len) {
                    Download::Exact => {}
                    Download::Buffered(offset) => {
                        assert!(buffer[range(offset, len)] == device[range(from, len)]);
                    }
                    Download::Ahead(ahead) => {
                        assert!(is_launched && ahead >= len);
                        assert!(from >= BLOCK && from + ahead <= BLOCK + size);
                        buffer.clear();
                        if !fails {
                            buffer.extend(&device[range(from, ahead)]);
                            region.note_read(from, ahead);
                        }
                    }
                },
            }
        }
    });
}

#[test]
fn small_results_share_downloads_and_a_lone_one_reads_no_more() {
    let copies = |count: u64, len: u64| {
        let mut region = with_block(&vec![Item::Result(len); count as usize], 1 << 20);
        region.note_launch();
        let download = |index| {
            let how = region.download(BLOCK + index * len, len);
            if let Download::Ahead(ahead) = how {
                region.note_read(BLOCK + index * len, ahead);
            }
            how
        };
        (0..count).map(download).filter(|how| !matches!(how, Download::Buffered(_))).collect()
    };
    let window = Download::Ahead(64 << 10);
    let found: [Vec<_>; 4] = [copies(32, 1024), copies(129, 1024), copies(1, 8), copies(2, 40_000)];
    let exact = Download::Exact;
    assert_eq!(found, [vec![window], vec![window, window, exact], vec![exact], vec![exact; 2]]);
}

#[test]
fn only_a_block_with_no_mapping_in_it_is_private() {
    let items = [Item::Result(100), Item::Other];
    assert!(with_block(&items, 16 + 31).is_only_arguments(BLOCK, 16));
    assert!(!with_block(&items, 16 + 31).is_only_arguments(BLOCK + 8, 16));
    assert!(!with_block(&items, 17 + 31).is_only_arguments(BLOCK, 16));
    assert!(!with_block(&items, 17 + 31).is_only_arguments(BLOCK, 17));

    assert!(with_block(&items, 16 + 31).can_outlast_its_call());
    assert!(!with_block(&items, 116 + 31).can_outlast_its_call());
    assert!(with_block(&[Item::Private(4), Item::Private(8)], 32 + 31).can_outlast_its_call());
    assert!(!with_block(&[Item::AlwaysResult(4)], 8 + 31).can_outlast_its_call());
    // With unified shared memory there is no block, and the kernel reads its caller's stack.
    assert!(!RegionCopies::new(items.into_iter()).can_outlast_its_call());
    assert!(RegionCopies::new([].into_iter()).can_outlast_its_call());
}
