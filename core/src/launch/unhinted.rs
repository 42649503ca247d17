//! Launch shapes for kernels that come with no trip count and are correct with any number of teams,
//! as GCC's are.
//!
//! Both functions take an `occupancy` callback. Given the warps in a team, it returns how many
//! teams one compute unit keeps resident. The driver works that out from the kernel's use of
//! registers and shared memory.

use crate::Result;
use crate::driver::DeviceInfo;

/// The most warps in a team that GCC's device runtime has room for.
pub const MOST_WARPS: u32 = 32;
/// A block has 16 hardware barriers. With vectors longer than a warp, the gang takes one and each
/// worker another.
pub const MOST_WORKERS_WITH_BARRIERS: u32 = 15;
const DEFAULT_WARPS: u32 = 8;

/// The number of teams, and of warps in each, for an OpenMP region. A 0 leaves the choice to us.
///
/// No more teams are launched than can be resident at once, since each needs memory for its stacks.
/// If the program asked for more, each launched team does the work of several.
pub fn teams(
    device: &DeviceInfo,
    max_threads: u32,
    (teams, warps): (u32, u32),
    occupancy: impl FnOnce(u32) -> Result<u32>,
) -> Result<(u32, u32)> {
    let warps = if warps == 0 { DEFAULT_WARPS } else { warps }.min(most_warps(device, max_threads));
    if teams == 1 {
        return Ok((1, warps));
    }
    let resident = occupancy(warps)?.saturating_mul(device.compute_units).max(1);
    Ok((if teams == 0 { resident } else { teams.min(resident) }, warps))
}

/// The gangs, workers and vector length for an OpenACC region. Any that is 0 is chosen here. The
/// block size is the one that keeps the most warps resident, and there are two gangs for each
/// resident warp.
pub fn gangs(
    device: &DeviceInfo,
    max_threads: u32,
    [gangs, workers, vector]: [u32; 3],
    mut occupancy: impl FnMut(u32) -> Result<u32>,
) -> Result<[u32; 3]> {
    let warp = device.warp_size.max(1);
    let vector = if vector == 0 { warp } else { vector };
    if gangs != 0 && workers != 0 {
        return Ok([gangs, workers, vector]);
    }
    let asked = if workers == 0 { u32::MAX } else { workers.saturating_mul(vector) };
    let (mut block, mut resident) = (1, 1);
    for warps in 1..most_warps(device, max_threads.min(asked)) + 1 {
        let filled = occupancy(warps)?.saturating_mul(warps);
        if filled >= resident {
            (block, resident) = (warps, filled);
        }
    }
    let barriers = if vector > warp { MOST_WORKERS_WITH_BARRIERS } else { u32::MAX };
    let fitting = block.saturating_mul(warp).checked_div(vector).unwrap_or(1).min(barriers).max(1);
    let plenty = resident.saturating_mul(device.compute_units).saturating_mul(2).max(1);
    Ok([
        if gangs == 0 { plenty } else { gangs },
        if workers == 0 { fitting } else { workers },
        vector,
    ])
}

fn most_warps(device: &DeviceInfo, max_threads: u32) -> u32 {
    let threads = max_threads.min(device.max_block_threads);
    threads.checked_div(device.warp_size).unwrap_or(1).clamp(1, MOST_WARPS)
}

#[cfg(test)]
mod tests {
    use super::*;

    const GPU: DeviceInfo = DeviceInfo {
        compute_units: 132,
        warp_size: 32,
        max_block_threads: 1024,
        ..DeviceInfo::MINIMAL
    };

    /// A unit holds 32 blocks, and as many warps as its registers allow.
    fn holding(most: u32) -> impl Fn(u32) -> Result<u32> {
        move |warps| Ok((most / warps).min(32))
    }

    #[test]
    fn teams_stay_within_what_is_resident() {
        let shape = |max_threads, request| teams(&GPU, max_threads, request, holding(24)).unwrap();
        assert_eq!(shape(768, (0, 0)), (396, 8));
        assert_eq!(shape(768, (5, 3)), (5, 3));
        assert_eq!(shape(768, (1, 1000)), (1, 24));
        assert_eq!(shape(768, (100_000, 1000)), (132, 24));
        assert_eq!(shape(128, (0, 0)), (792, 4));
    }

    #[test]
    fn only_open_dimensions_are_chosen() {
        let shape = |warps, request| gangs(&GPU, warps * 32, request, holding(warps)).unwrap();
        assert_eq!(shape(64, [0, 1, 32]), [8448, 1, 32]);
        assert_eq!(shape(64, [0, 0, 32]), [16896, 32, 32]);
        assert_eq!(shape(24, [7, 0, 0]), [7, 24, 32]);
        assert_eq!(shape(64, [7, 0, 64]), [7, 15, 64]);
        assert_eq!(shape(4, [7, 0, 1024]), [7, 1, 1024]);
        assert_eq!(shape(4, [7, 99, 1024]), [7, 99, 1024]);
    }
}
