//! Chooses a launch's grid and block sizes from the launch request and the limits of the kernel and
//! the device.
//!
//! The terms are OpenMP's: a *team* is a CUDA thread block, and a *trip count* is the number of
//! iterations of a loop.

// For GCC's kernels.
pub mod tuner;
pub mod unhinted;

use crate::driver::{Arguments, DeviceInfo, Launch};
use crate::{Error, Result};

/// How a kernel's threads share its work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mode {
    /// One thread of each team runs the region, in a warp of its own, and hands work to the rest.
    Generic,
    /// Written like `Generic`, so iterations are divided among teams, but run with no extra warp.
    TeamLoop,
    /// Iterations are divided among all threads of all teams.
    ThreadLoop,
    /// Each thread runs at most one iteration, so the grid must cover them all.
    NoLoop,
}

/// What is known of a kernel from its image.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Traits {
    /// How it shares work.
    pub mode: Mode,
    /// The fewest threads in a team that it was compiled for, or 0.
    pub min_threads: u32,
    /// The most threads in a team that it can run with.
    pub max_threads: u32,
    /// How many teams can add to its reduction at once, or 0 if it has no reduction across teams.
    pub reduction_slots: u32,
}

/// The teams and threads that a program asked for, and its trip count. A 0 means unspecified.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct LaunchRequest {
    /// The most teams.
    pub teams: u32,
    /// The most threads in a team.
    pub threads: u32,
    /// The iterations of the outer loop.
    pub trips: u64,
    /// How they are spread, where the program leaves that open.
    pub spread: Spread,
}

/// The user's say in how a loop is spread over teams.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Spread {
    /// The teams of a short loop shrink to no fewer threads than this. The default is a warp.
    pub least_threads: Option<u32>,
    /// Whether a long loop gets only enough teams to fill the device, which then take turns at its
    /// iterations. If not, it gets a thread or a team for each iteration.
    pub reuses_teams: bool,
}

impl Default for Spread {
    fn default() -> Self {
        Self { least_threads: None, reuses_teams: true }
    }
}

const DEFAULT_THREADS: u32 = 128;
/// A reduction has slots for only so many teams at once, and further teams wait for a later round.
/// So a reduction's teams are limited to this many rounds, unless the loop is so long that each
/// thread has `TRIPS_WORTH_A_WAIT` iterations even without the limit.
const REDUCTION_ROUNDS: u64 = 2;
const TRIPS_WORTH_A_WAIT: u64 = 64;

/// The number of teams, and of threads in each.
pub fn shape(device: &DeviceInfo, kernel: &Traits, request: &LaunchRequest) -> (u32, u32) {
    let warp = device.warp_size.max(1);
    let most = kernel.max_threads.min(device.max_block_threads).max(1);
    let mut threads = match (request.threads, kernel.mode) {
        (0, _) => kernel.min_threads.max(DEFAULT_THREADS),
        (asked, Mode::Generic) => asked.saturating_add(warp),
        (asked, _) => asked,
    }
    .min(most)
    .max(1);

    // Aim for 1.5 times the teams that can be resident, so that the device stays full even when
    // some teams finish early.
    let resident =
        u64::from(device.compute_units) * u64::from(device.threads_per_unit / DEFAULT_THREADS);
    let mut plenty = (resident + resident / 2).max(1);
    let slots = u64::from(kernel.reduction_slots);
    let crowd = plenty * u64::from(threads);
    if slots != 0
        && kernel.mode == Mode::ThreadLoop
        && (1..crowd * TRIPS_WORTH_A_WAIT).contains(&request.trips)
    {
        let units = u64::from(device.compute_units).clamp(1, slots);
        plenty = plenty.min(REDUCTION_ROUNDS * (slots - slots % units.max(1)));
    }

    let to_cover = |threads: u32| request.trips.div_ceil(u64::from(threads).max(1)).max(1);
    let most_teams = if request.spread.reuses_teams { plenty } else { u64::MAX };
    let teams = match kernel.mode {
        _ if request.teams != 0 => u64::from(request.teams),
        Mode::NoLoop => to_cover(threads),
        _ if request.trips == 0 => plenty,
        Mode::Generic | Mode::TeamLoop => request.trips.min(most_teams),
        Mode::ThreadLoop => {
            if request.threads == 0 && slots == 0 {
                // A short loop is spread over more compute units in smaller teams.
                let share = request.trips.div_ceil(plenty.max(1)).min(threads.into()) as u32;
                let least = request.spread.least_threads.unwrap_or(warp);
                threads =
                    share.checked_next_power_of_two().unwrap_or(threads).max(least).min(threads);
            }
            to_cover(threads).min(most_teams)
        }
    };
    (teams.min(device.max_grid[0].into()).max(1) as u32, threads)
}

/// Refuses a launch that the device or the kernel cannot run.
pub fn check(device: &DeviceInfo, launch: &Launch<'_>) -> Result<()> {
    let within = |what, asked: u64, limit: u32| match asked <= limit.into() {
        true => Ok(()),
        false => Err(Error::LaunchLimit { what, asked, limit: limit.into() }),
    };
    if launch.grid.contains(&0) || launch.block.contains(&0) {
        return Err(Error::BadShape("a launch has a dimension of 0"));
    }
    for axis in 0..3 {
        within("blocks in one dimension", launch.grid[axis].into(), device.max_grid[axis])?;
        within("threads in one dimension", launch.block[axis].into(), device.max_block[axis])?;
    }
    let threads = launch.block.iter().fold(1, |product: u64, &n| product.saturating_mul(n.into()));
    within("threads in a block", threads, launch.kernel.max_threads.min(device.max_block_threads))?;
    let dynamic_limit = device.max_shared_bytes.saturating_sub(launch.kernel.static_shared_bytes);
    within("bytes of dynamic shared memory", launch.shared_bytes.into(), dynamic_limit)?;
    match (launch.arguments, launch.kernel.parameters) {
        (Arguments::Words(words), Some(needed)) if words.len() < needed as usize => {
            Err(Error::MissingArguments { given: words.len(), needed })
        }
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::driver::Kernel;
    use proptest::prelude::*;

    const GPU: DeviceInfo = DeviceInfo {
        compute_units: 132,
        threads_per_unit: 2048,
        warp_size: 32,
        max_block_threads: 1024,
        max_block: [1024, 1024, 64],
        max_grid: [i32::MAX as u32, 65535, 65535],
        max_shared_bytes: 1000,
        ..DeviceInfo::MINIMAL
    };
    const LOOP: Traits =
        Traits { mode: Mode::ThreadLoop, min_threads: 0, max_threads: 1024, reduction_slots: 0 };

    proptest! {
        #[test]
        fn a_shape_honours_every_limit(
            mode in prop::sample::select(&[Mode::Generic, Mode::TeamLoop, Mode::ThreadLoop, Mode::NoLoop][..]),
            (min_threads, max_threads, reduction_slots) in (0..2000u32, 1..2000u32, 0..3u32),
            (teams, threads, trip_bits) in (0..3u32, 0..3u32, 0..30u32),
            (least_threads, reuses_teams) in (prop::option::of(0..2000u32), any::<bool>()),
        ) {
            let kernel = Traits { mode, min_threads, max_threads, reduction_slots: reduction_slots * 100 };
            let request = LaunchRequest { teams: teams * 77, threads: threads * 700, trips: (1 << trip_bits) - 1, spread: Spread { least_threads, reuses_teams } };
            let (teams, threads) = shape(&GPU, &kernel, &request);
            prop_assert!(teams >= 1 && (1..=max_threads.min(1024)).contains(&threads));
            prop_assert!(request.teams == 0 || teams == request.teams);
            prop_assert!(request.threads == 0 || threads <= request.threads + 32 * u32::from(mode == Mode::Generic));
            prop_assert!(request.teams != 0 || mode != Mode::NoLoop || u64::from(teams) * u64::from(threads) >= request.trips);
            prop_assert_eq!(shape(&DeviceInfo::MINIMAL, &kernel, &request), (1, 1));
        }
    }

    #[test]
    fn loops_are_spread_by_their_length() {
        let for_trips = |kernel, trips| {
            shape(&GPU, kernel, &LaunchRequest { trips, ..LaunchRequest::default() })
        };
        let reducing = Traits { reduction_slots: 1024, ..LOOP };
        assert_eq!(for_trips(&LOOP, 128), (4, 32));
        assert_eq!(for_trips(&LOOP, 1 << 20), (3168, 128));
        assert_eq!(for_trips(&reducing, 1 << 20), (1848, 128));
        assert_eq!(for_trips(&reducing, 1 << 30), (3168, 128));
    }

    #[test]
    fn the_user_has_a_say_in_the_spread() {
        let spread = |kernel, trips, least_threads, reuses_teams| {
            let spread = Spread { least_threads, reuses_teams };
            shape(&GPU, kernel, &LaunchRequest { trips, spread, ..LaunchRequest::default() })
        };
        let short = [1, 8, 64, 500].map(|least| spread(&LOOP, 128, Some(least), true));
        assert_eq!(short, [(128, 1), (16, 8), (2, 64), (1, 128)]);
        assert_eq!(spread(&LOOP, 1 << 20, Some(8), true), (3168, 128));

        let by_teams = Traits { mode: Mode::TeamLoop, ..LOOP };
        assert_eq!(spread(&LOOP, 1 << 20, None, false), (8192, 128));
        assert_eq!(spread(&by_teams, 1 << 20, None, false), (1 << 20, 128));
        assert_eq!(spread(&LOOP, 1 << 50, None, false), (i32::MAX as u32, 128));
        assert_eq!(spread(&LOOP, 0, None, false), (3168, 128));
    }

    #[test]
    fn a_launch_beyond_a_limit_names_it() {
        let kernel = Kernel::new(1, 256).with_static_shared_bytes(100).with_parameters(Some(1));
        let fine = Launch {
            kernel,
            grid: [9, 1, 1],
            block: [16, 16, 1],
            shared_bytes: 900,
            arguments: Arguments::Words(&[0]),
        };
        let message = |launch| std::format!("{}", check(&GPU, &launch).unwrap_err());
        assert_eq!(check(&GPU, &fine), Ok(()));
        assert!(message(Launch { block: [16, 17, 1], ..fine }).contains("272 threads in a block"));
        assert!(
            message(Launch { shared_bytes: 901, ..fine })
                .contains("shared memory, and the limit is 900")
        );
        assert!(message(Launch { grid: [1, 65536, 1], ..fine }).contains("65536 blocks"));
        assert!(message(Launch { grid: [1, 0, 1], ..fine }).contains("dimension of 0"));
        assert!(
            message(Launch { arguments: Arguments::Words(&[]), ..fine })
                .contains("takes 1 arguments")
        );
    }
}
