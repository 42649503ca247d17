//! Tests of the suite itself: it passes correct drivers, and catches a fault in any method.
#![allow(clippy::undocumented_unsafe_blocks, reason = "each passes on its caller's promise")]

mod driver;

use driver::Planted;
use outboard_core::driver::{Capabilities, Driver, HostCache};
use outboard_driver_suite::{Target, Verdict};
use outboard_faults::Simulated;
use std::collections::BTreeSet;
use std::process::Command;
use std::time::{Duration, Instant};

/// The correct driver that a fault is planted in.
#[derive(Clone, Copy, Debug)]
enum Base {
    /// Like firmware's: no threads and no callbacks, limits on DMA, and a cache that it does not
    /// snoop.
    Board,
    Cpu,
}

use Base::*;

/// Each method, where its fault is planted, and a check that must catch it.
const FAULTS: &[(&str, Base, &str)] = &[
    ("info", Board, "device_allocations_are_aligned_and_disjoint"),
    ("allocate", Board, "device_allocations_are_aligned_and_disjoint"),
    ("free", Board, "freed_memory_can_be_allocated_again"),
    ("create_queue", Cpu, "a_held_queue_holds_no_other"),
    ("destroy_queue", Board, "destroyed_queues_can_be_made_again"),
    ("copy", Board, "pageable_memory_goes_each_way"),
    ("copy", Board, "the_largest_transfer_is_whole"),
    ("query", Board, "polling_alone_completes_work"),
    ("open", Board, "works_after_reopening"),
    ("close", Board, "works_after_reopening"),
    ("flush", Cpu, "flushed_work_runs_while_the_caller_goes_on"),
    ("wait", Board, "pageable_memory_goes_each_way"),
    ("clean", Board, "pageable_memory_goes_each_way"),
    ("invalidate", Board, "pageable_memory_goes_each_way"),
    ("abort", Board, "an_abort_stops_all_work"),
    ("free_idle", Board, "memory_that_the_idle_trim_frees_can_be_allocated_again"),
    ("allocate_in_bank", Board, "banks_are_disjoint_and_copies_reach_them"),
    ("free_memory", Board, "facts_are_consistent"),
    ("reserve", Cpu, "memory_is_placed_where_asked"),
    ("allocate_at", Cpu, "memory_is_placed_where_asked"),
    ("allocation_at", Board, "an_allocation_is_found_by_any_of_its_bytes"),
    ("copy_rect", Board, "rectangles_match_a_loop"),
    ("fill", Board, "fills_match_a_loop"),
    ("reach_peer", Cpu, "copies_reach_a_peer"),
    ("create_event", Cpu, "many_events_are_distinct"),
    ("destroy_event", Board, "destroyed_events_can_be_made_again"),
    ("record", Board, "asking_an_event_starts_its_queue"),
    ("query_event", Board, "asking_an_event_starts_its_queue"),
    ("wait_event", Board, "asking_an_event_starts_its_queue"),
    ("follow", Board, "a_follower_sees_what_its_leader_wrote"),
    ("follow", Cpu, "follow_orders_two_queues"),
    ("fence", Board, "a_fence_covers_the_copies_of_every_queue"),
    ("wait_idle", Board, "a_wait_for_the_device_covers_the_copies_of_every_queue"),
    ("elapsed", Board, "elapsed_time_is_in_nanoseconds"),
    ("call_host", Cpu, "callbacks_run_once_and_in_order"),
    ("lock_pages", Board, "pages_lock_and_unlock"),
    ("unlock_pages", Board, "pages_lock_and_unlock"),
    ("locked", Board, "host_allocations_are_known_as_locked"),
    ("prefetch", Board, "hints_keep_the_contents"),
    ("advise", Board, "hints_keep_the_contents"),
    ("set_limit", Board, "limits_can_be_set"),
    ("load", Cpu, "a_bad_image_is_refused"),
    ("link", Cpu, "a_bad_object_is_not_linked"),
    ("unload", Cpu, "unloaded_modules_can_be_loaded_again"),
    ("kernel", Cpu, "unknown_names_are_not_found"),
    ("global", Cpu, "a_global_is_shared_with_kernels"),
    ("occupancy", Cpu, "kernels_report_their_limits"),
    ("launch", Cpu, "words_reach_the_kernel"),
    ("parameter", Cpu, "parameters_have_their_places"),
    ("create_graph", Cpu, "a_graph_runs_its_commands_in_order_at_each_launch"),
    ("launch_graph", Cpu, "a_graph_runs_its_commands_in_order_at_each_launch"),
    ("destroy_graph", Cpu, "destroyed_graphs_can_be_made_again"),
    ("default_queue", Cpu, "ordered_queues_take_turns_with_the_default_one"),
    ("create_ordered_queue", Cpu, "ordered_queues_take_turns_with_the_default_one"),
    ("identify", Cpu, "each_queue_has_an_id_of_its_own"),
    ("write_word", Cpu, "words_reach_host_memory_in_order"),
    ("attach_thread", Board, "some_calls_work_while_it_is_closed"),
    ("nameplate", Board, "some_calls_work_while_it_is_closed"),
    ("in_callback", Board, "some_calls_work_while_it_is_closed"),
    ("native", Board, "native_handles_are_stable"),
    ("native_queue", Board, "native_handles_are_stable"),
];

fn board() -> Simulated {
    let extras = Capabilities::ABORT | Capabilities::FENCE | Capabilities::FOREIGN_WORK;
    Simulated::new(Simulated::EVERYTHING | extras).with_cache(32).with_limits(1000, 4)
}

fn cpu_image() -> Vec<u8> {
    let folder = tempfile::tempdir().unwrap();
    let image = folder.path().join("kernels.so");
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/../../hosted/drivers/cpu/tests/kernels.c");
    let built = Command::new("cc").args(["-shared", "-fPIC", source, "-o"]).arg(&image).status();
    assert!(built.unwrap().success());
    std::fs::read(image).unwrap()
}

/// The verdicts of the wanted checks, which get the least memory that the suite accepts.
fn verdicts<'a>(
    driver: &'a dyn Driver,
    is_wanted: &dyn Fn(&str) -> bool,
    prepare: impl FnOnce(&mut Target<'a>),
) -> Vec<(&'static str, Verdict)> {
    static START: std::sync::LazyLock<Instant> = std::sync::LazyLock::new(Instant::now);
    let mut target = Target::new(driver, &|| START.elapsed().as_millis() as u32);
    target.relax = &|| std::thread::sleep(Duration::from_micros(200));
    prepare(&mut target);
    let mut all = Vec::new();
    target.run_only(is_wanted, &mut vec![0; 16 << 10], &mut |name, &it| all.push((name, it)));
    all
}

#[test]
fn every_method_of_the_driver_has_a_planted_fault() {
    let source = include_str!("../../../../core/src/driver/mod.rs");
    let (_, methods) = source.split_once("pub unsafe trait Driver").unwrap();
    let name = |line: &'static str| {
        let rest = line.strip_prefix("    fn ").or_else(|| line.strip_prefix("    unsafe fn "))?;
        rest.split(['(', '<']).next()
    };
    let methods: BTreeSet<_> = methods.lines().filter_map(name).collect();
    assert_eq!(methods, FAULTS.iter().map(|fault| fault.0).collect());
}

#[test]
fn each_planted_fault_fails_a_check_that_passes_without_it() {
    let image = cpu_image();
    for &(method, base, check) in FAULTS {
        let [without, with] = ["", method].map(|planted| {
            let options = outboard_backend::Options { cpu_devices: 2, ..Default::default() };
            let (board, cpus) = (board(), outboard_cpu::discover(&options).unwrap());
            let inner: &dyn Driver = if let Board = base { &board } else { &*cpus[0].driver };
            let is_wanted = |name: &str| name.split("::").nth(1) == Some(check);
            verdicts(&Planted::new(inner, planted), &is_wanted, |target| {
                (target.peer, target.image) = (Some(&*cpus[1].driver), Some(&image[..]));
                if !planted.is_empty() {
                    target.patience_ms = 200;
                }
            })
        });
        assert!(matches!(without[..], [(_, Verdict::Passed)]), "without {method}: {without:?}");
        assert!(matches!(with[..], [(_, Verdict::Failed(_))]), "with {method}: {with:?}");
    }
}

#[test]
fn small_devices_pass_and_are_asked_for_nothing_that_they_lack_or_cannot_take() {
    // The simulated device panics at all of that. It is also stricter than the contract about
    // unlocking, because that finds mistakes in the core.
    let is_wanted = |name: &str| !name.ends_with("survives_the_unlocking_of_its_page");
    let narrow = Simulated::new(Simulated::EVERYTHING).with_cache(128).with_limits(512, 128);
    for (device, least) in
        [(Simulated::new(Capabilities::empty()), 19), (board(), 36), (narrow, 33)]
    {
        let all = verdicts(&device, &is_wanted, |_| {});
        let failed = all.iter().filter(|it| matches!(it.1, Verdict::Failed(_)));
        assert_eq!(failed.collect::<Vec<_>>(), Vec::<&(&str, Verdict)>::new());
        let passed = all.iter().filter(|it| it.1 == Verdict::Passed).count();
        assert!(passed >= least, "only {passed} passed: {all:#?}");
    }
}

#[test]
fn a_driver_that_says_nothing_of_a_cache_or_denies_it_fails() {
    for (claim, told) in [(HostCache::Unknown, "host_cache"), (HostCache::Coherent, "is wrong")] {
        let is_wanted = |name: &str| name.ends_with("pageable_memory_goes_each_way");
        let verdict = verdicts(&board().claiming(claim), &is_wanted, |_| {})[0].1;
        assert!(matches!(verdict, Verdict::Failed(_)) && verdict.to_string().contains(told));
    }
}
