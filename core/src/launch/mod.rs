//! Chooses a launch's grid and block sizes from the launch request and the limits of the kernel and
//! the device.
//!
//! The terms are OpenMP's: a *team* is a CUDA thread block, and a *trip count* is the number of
//! iterations of a loop. A *chunk* is the part of a loop that a team takes at a time, and a *wave*
//! is as many teams of a kernel as the device keeps resident at once. docs/performance.md has the
//! measurements behind the rules.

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
    /// Whether it has a reduction across teams.
    pub reduces: bool,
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
    /// If given, the teams of a short loop shrink, to no fewer threads than this.
    pub least_threads: Option<u32>,
    /// Whether a long loop gets a limited number of teams, which then take turns at its
    /// iterations. If not, it gets a thread or a team for each iteration.
    pub reuses_teams: bool,
}

impl Default for Spread {
    fn default() -> Self {
        Self { least_threads: None, reuses_teams: true }
    }
}

const DEFAULT_THREADS: u32 = 128;
/// Roughly how many teams' sums are added up in the time that a team takes for one chunk of a
/// simple loop.
const SUMS_IN_A_CHUNK: u64 = 96;
/// Kernels often count in 32 bits, and step by the number of teams times the size of a chunk. With
/// this many teams, the step is still safe for `dist_schedule(static, 65536)`.
const MOST_TEAMS: u64 = 1 << 14;

/// The number of teams, and of threads in each.
///
/// Given the threads in a team, `occupancy` returns how many teams of this kernel one compute unit
/// keeps resident. It is called only if the answer can matter.
pub fn shape(
    device: &DeviceInfo,
    kernel: &Traits,
    request: &LaunchRequest,
    occupancy: impl FnOnce(u32) -> Result<u32>,
) -> Result<(u32, u32)> {
    let threads = team_size(device, kernel, request);
    let chunk_size = match kernel.mode {
        Mode::Generic | Mode::TeamLoop => 1,
        Mode::ThreadLoop | Mode::NoLoop => u64::from(threads).max(1),
    };
    let chunks = request.trips.div_ceil(chunk_size);
    let units = u64::from(device.compute_units).max(1);
    // Up to this many chunks, a team for each is as fast as any smaller number.
    let few = if kernel.reduces { 2 * units } else { capacity(device) };
    let teams = if request.teams != 0 {
        request.teams.into()
    } else if kernel.mode == Mode::NoLoop
        || (chunks != 0 && (chunks <= few || !request.spread.reuses_teams))
    {
        chunks
    } else {
        let wave = units * u64::from(occupancy(threads)?);
        reused_teams(device, kernel, wave, chunks, chunk_size)
    };
    Ok((teams.min(device.max_grid[0].into()).max(1) as u32, threads))
}

/// How many teams of the default size the device holds, if the kernel needs few registers.
fn capacity(device: &DeviceInfo) -> u64 {
    (u64::from(device.compute_units) * u64::from(device.threads_per_unit / DEFAULT_THREADS)).max(1)
}

/// Half as many again as [`capacity`], so that there are teams to follow those that finish early.
fn plenty(device: &DeviceInfo) -> u64 {
    capacity(device) + capacity(device) / 2
}

fn team_size(device: &DeviceInfo, kernel: &Traits, request: &LaunchRequest) -> u32 {
    let threads = match (request.threads, kernel.mode) {
        (0, _) => kernel.min_threads.max(DEFAULT_THREADS),
        (asked, Mode::Generic) => asked.saturating_add(device.warp_size.max(1)),
        (asked, _) => asked,
    };
    let threads = threads.min(kernel.max_threads).min(device.max_block_threads).max(1);
    // An optimising clang builds the default team size into the kernel as the size of its chunks.
    // A smaller team then only takes longer over the same chunk, so teams shrink only on request.
    let is_open = (request.teams, request.threads) == (0, 0) && request.trips != 0;
    match request.spread.least_threads {
        Some(least) if is_open && kernel.mode == Mode::ThreadLoop && !kernel.reduces => {
            let share = request.trips.div_ceil(plenty(device).max(1)).min(threads.into()) as u32;
            share.checked_next_power_of_two().unwrap_or(threads).max(least).min(threads)
        }
        _ => threads,
    }
}

/// The number of teams for a loop whose teams take several chunks each. `chunks` is 0 if the trip
/// count is unknown, and `wave` is 0 if the launch needs more shared memory than a unit has.
fn reused_teams(
    device: &DeviceInfo,
    kernel: &Traits,
    wave: u64,
    chunks: u64,
    chunk_size: u64,
) -> u64 {
    let plenty = plenty(device);
    // All teams get equal shares, so a last wave that is half full takes as long as a full one.
    let in_waves = |teams: u64| teams.checked_div(wave).map_or(plenty, |waves| waves.max(1) * wave);
    if chunks == 0 {
        return in_waves(plenty);
    }
    let teams = if !kernel.reduces {
        // Each team takes time to start, but shorter teams leave less of the device idle at the
        // end. The sum of the two costs is least at a square root of the loop's length.
        // It takes a second wave for a unit that finishes early to find more work.
        let balanced = chunks.saturating_mul(capacity(device)).isqrt().max(2 * wave);
        let teams = in_waves(balanced.min(MOST_TEAMS));
        if nears_overflow(chunks, teams, chunk_size) { plenty } else { teams }
    } else if kernel.mode == Mode::ThreadLoop && chunks < 2 * plenty && wave != 0 {
        // The last team adds up the sums of all teams, and before clang 23 one thread does that
        // alone. Weighing that against the chunks that each team must take gives a square root too.
        let units = u64::from(device.compute_units).max(1);
        let each = (chunks.saturating_mul(SUMS_IN_A_CHUNK).isqrt() + units / 2) / units;
        (each.max(2) * units).min(wave)
    } else {
        // One wave would suit a simple loop, but a loop with much work in each iteration needs
        // teams to follow those that finish first, and the two look alike before the launch.
        in_waves(plenty)
    };
    teams.min(chunks)
}

/// Whether a signed or unsigned 32-bit counter, which holds the loop's length, would overflow when
/// a team steps past the end.
fn nears_overflow(chunks: u64, teams: u64, chunk_size: u64) -> bool {
    let last_start = chunks.saturating_sub(1).saturating_mul(chunk_size);
    let beyond = chunks.saturating_add(teams).saturating_mul(chunk_size);
    [1 << 31, 1 << 32].iter().any(|limit| (last_start..=beyond).contains(limit))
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
        Traits { mode: Mode::ThreadLoop, min_threads: 0, max_threads: 1024, reduces: false };
    const SUM: Traits = Traits { reduces: true, ..LOOP };

    /// The teams for a loop with no clauses, if a unit holds `resident` of them.
    fn teams(kernel: &Traits, resident: u32, trips: u64) -> u32 {
        let request = LaunchRequest { trips, ..LaunchRequest::default() };
        let (teams, threads) = shape(&GPU, kernel, &request, |_| Ok(resident)).unwrap();
        assert_eq!(threads, 128);
        teams
    }

    proptest! {
        #[test]
        fn a_shape_honours_every_limit(
            mode in prop::sample::select(&[Mode::Generic, Mode::TeamLoop, Mode::ThreadLoop, Mode::NoLoop][..]),
            (min_threads, max_threads, reduces) in (0..2000u32, 1..2000u32, any::<bool>()),
            (teams, threads, trip_bits) in (0..3u32, 0..3u32, 0..30u32),
            (least_threads, reuses_teams) in (prop::option::of(0..2000u32), any::<bool>()),
            resident in 0..33u32,
        ) {
            let kernel = Traits { mode, min_threads, max_threads, reduces };
            let request = LaunchRequest { teams: teams * 77, threads: threads * 700, trips: (1 << trip_bits) - 1, spread: Spread { least_threads, reuses_teams } };
            let (teams, threads) = shape(&GPU, &kernel, &request, |_| Ok(resident)).unwrap();
            prop_assert!(teams >= 1 && (1..=max_threads.min(1024)).contains(&threads));
            prop_assert!(request.teams == 0 || teams == request.teams);
            prop_assert!(request.teams != 0 || request.trips == 0 || u64::from(teams) <= request.trips);
            prop_assert!(request.threads == 0 || threads <= request.threads + 32 * u32::from(mode == Mode::Generic));
            prop_assert!(request.teams != 0 || mode != Mode::NoLoop || u64::from(teams) * u64::from(threads) >= request.trips);
            prop_assert_eq!(shape(&DeviceInfo::MINIMAL, &kernel, &request, |_| Ok(resident)), Ok((1, 1)));
        }

        #[test]
        fn a_long_loop_gets_whole_waves(reduces: bool, resident in 1..17u32, trips in 1u64 << 20..1 << 30) {
            let teams = teams(&Traits { reduces, ..LOOP }, resident, trips);
            prop_assert!(teams.is_multiple_of(132 * resident) && teams <= 16384, "{teams}");
        }

        /// LLVM's runtime launches 3,200 teams, and a loop that is safe there must be safe here.
        #[test]
        fn a_32_bit_counter_does_not_overflow(bits in 31..33u32, room in 3200 * 128..1u64 << 22, resident in 1..17u32) {
            let teams = teams(&LOOP, resident, (1 << bits) - room);
            prop_assert!(u64::from(teams) * 128 <= room, "{teams}");
        }
    }

    #[test]
    fn teams_grow_with_the_square_root_of_a_long_loop() {
        let for_bits = |kernel, resident| {
            [7, 14, 18, 20, 22, 24, 26].map(|bits| teams(kernel, resident, 1 << bits))
        };
        assert_eq!(for_bits(&LOOP, 16), [1, 128, 2048, 4224, 6336, 14784, 14784]);
        assert_eq!(for_bits(&LOOP, 10), [1, 128, 2048, 3960, 7920, 15840, 15840]);
        let by_teams = Traits { mode: Mode::TeamLoop, ..LOOP };
        assert_eq!([500, 1 << 15].map(|trips| teams(&by_teams, 16, trips)), [500, 6336]);
    }

    #[test]
    fn a_short_reduction_gets_few_teams() {
        let for_bits =
            |resident| [14, 15, 16, 18, 19, 20, 30].map(|bits| teams(&SUM, resident, 1 << bits));
        assert_eq!(for_bits(5), [128, 256, 264, 396, 660, 2640, 2640]);
        assert_eq!(for_bits(2), [128, 256, 264, 264, 264, 3168, 3168]);
        // Here each iteration is a whole team's work, which outweighs the sums.
        assert_eq!(teams(&Traits { mode: Mode::TeamLoop, ..SUM }, 5, 2048), 2048);
    }

    #[test]
    fn without_a_trip_count_or_an_occupancy_the_device_is_filled() {
        assert_eq!([16, 5, 0].map(|resident| teams(&LOOP, resident, 0)), [2112, 2640, 3168]);
        assert_eq!([&LOOP, &SUM].map(|kernel| teams(kernel, 0, 1 << 26)), [3168; 2]);
    }

    #[test]
    fn the_occupancy_is_asked_for_only_where_it_matters() {
        let failure = Error::BadShape("no occupancy");
        let asking = |teams, trips| {
            let request = LaunchRequest { teams, trips, ..LaunchRequest::default() };
            shape(&GPU, &LOOP, &request, |_| Err(failure))
        };
        assert_eq!(asking(0, 1 << 18), Ok((2048, 128)));
        assert_eq!(asking(7, 1 << 30), Ok((7, 128)));
        assert_eq!(asking(0, 1 << 30), Err(failure));
    }

    #[test]
    fn the_user_has_a_say_in_the_spread() {
        let spread = |kernel, trips, least_threads, reuses_teams| {
            let spread = Spread { least_threads, reuses_teams };
            let request = LaunchRequest { trips, spread, ..LaunchRequest::default() };
            shape(&GPU, kernel, &request, |_| Ok(16)).unwrap()
        };
        let short = [1, 8, 64, 500].map(|least| spread(&LOOP, 128, Some(least), true));
        assert_eq!(short, [(128, 1), (16, 8), (2, 64), (1, 128)]);
        assert_eq!(spread(&LOOP, 1 << 20, Some(8), true), (4224, 128));

        let by_teams = Traits { mode: Mode::TeamLoop, ..LOOP };
        assert_eq!(spread(&LOOP, 1 << 20, None, false), (8192, 128));
        assert_eq!(spread(&by_teams, 1 << 20, None, false), (1 << 20, 128));
        assert_eq!(spread(&LOOP, 1 << 50, None, false), (i32::MAX as u32, 128));
        assert_eq!(spread(&LOOP, 0, None, false), (2112, 128));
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
