//! The releases of libgomp that we serve, and all that differs between them.
//!
//! Entry points that a release added need no column, because an older one never looks them up.
//! Neither does what depends on the compiler of an image, since any newer libgomp can load it.

use core::ffi::{CStr, c_uint};
use object::Endianness;
use object::elf::FileHeader64;
use object::read::elf::FileHeader;
use outboard_engine::gcc_releases::SERVED;

/// How `GOMP_PLUGIN_target_rev` copies the data of a reverse-offload region.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ReverseCopies {
    /// It is given a function for each direction, and a token to call them with.
    ByCallbacks,
    /// It is given an OpenACC queue.
    OnQueue,
}

#[derive(Clone, Copy)]
pub(super) struct Release {
    /// GCC's major version.
    pub(super) number: u32,
    /// A function that it was the first to export. libgomp does not export its version.
    first_with: &'static CStr,
    /// What it wants from `GOMP_OFFLOAD_version`.
    pub(super) interface: c_uint,
    /// The variable of an image in which it sets the device's number, or all its control variables.
    pub(super) settings_variable: &'static CStr,
    /// It passes the program's `requires` clauses to `get_num_devices`.
    pub(super) tells_requirements: bool,
    /// It uploads the argument block of an OpenACC kernel itself.
    pub(super) uploads_arguments: bool,
    /// If it has reverse offload, `load_image` gets a fifth argument for that.
    pub(super) reverse_offload: Option<ReverseCopies>,
    /// `load_image` gets the host's indirect functions as a sixth argument.
    pub(super) has_indirect_functions: bool,
    /// OpenMP kernels are given shared memory for `omp_low_lat_mem_alloc`.
    pub(super) has_low_latency_pool: bool,
    /// It passes a rectangle in one call, and not row by row.
    pub(super) passes_rectangles: bool,
    /// It stops copying mapped data if the program requires unified shared memory or self maps.
    pub(super) can_share_memory: bool,
}

const GCC_12: Release = Release {
    number: 12,
    first_with: c"GOMP_teams4",
    interface: 1,
    settings_variable: c"__gomp_device_num",
    tells_requirements: false,
    uploads_arguments: false,
    reverse_offload: None,
    has_indirect_functions: false,
    has_low_latency_pool: false,
    passes_rectangles: false,
    can_share_memory: false,
};
const GCC_13: Release = Release {
    number: 13,
    first_with: c"GOMP_PLUGIN_target_rev",
    interface: 2,
    settings_variable: c"__gomp_additional_icvs",
    tells_requirements: true,
    uploads_arguments: true,
    reverse_offload: Some(ReverseCopies::ByCallbacks),
    ..GCC_12
};
const GCC_14: Release = Release {
    number: 14,
    first_with: c"GOMP_target_map_indirect_ptr",
    interface: 3,
    reverse_offload: Some(ReverseCopies::OnQueue),
    has_indirect_functions: true,
    has_low_latency_pool: true,
    passes_rectangles: true,
    ..GCC_13
};
const GCC_15: Release = Release {
    number: 15,
    first_with: c"omp_get_uid_from_device",
    can_share_memory: true,
    ..GCC_14
};
const GCC_16: Release = Release { number: 16, first_with: c"omp_target_memset", ..GCC_15 };

const RELEASES: [Release; 5] = [GCC_12, GCC_13, GCC_14, GCC_15, GCC_16];
pub(super) const OLDEST: u32 = RELEASES[0].number;
pub(super) const NEWEST: u32 = RELEASES[RELEASES.len() - 1].number;
const _: () =
    assert!(OLDEST == *SERVED.start() && NEWEST == *SERVED.end(), "`outboard info` would disagree");

/// The last symbol version of each family in the newest release. Each release so far has added a
/// symbol version, so a later one is the sign of a later release.
const LAST_SYMBOL_VERSIONS: [&str; 5] =
    ["OMP_5.2", "GOMP_6.0.1", "GOMP_PLUGIN_1.4", "OACC_2.6.1", "GOACC_2.0.2"];

/// Finds the release of a libgomp from which functions it `has`, and from its `file` if that can
/// be read. The error says which other release it is from.
pub(super) fn identify(
    has: impl Fn(&CStr) -> bool,
    file: impl FnOnce() -> Option<Vec<u8>>,
) -> Result<Release, String> {
    let Some(release) = RELEASES.into_iter().rfind(|release| has(release.first_with)) else {
        return Err(format!("it is from GCC {} or earlier", OLDEST - 1));
    };
    let file = if release.number == NEWEST { file() } else { None };
    let versions = file.as_deref().and_then(symbol_versions).unwrap_or_default();
    match versions.into_iter().find(|version| is_later(version)) {
        Some(version) => {
            Err(format!("it is from GCC {} or later, as it defines {version}", NEWEST + 1))
        }
        None => Ok(release),
    }
}

/// The symbol versions that a shared library defines.
fn symbol_versions(file: &[u8]) -> Option<Vec<&str>> {
    let header = FileHeader64::<Endianness>::parse(file).ok()?;
    let endian = header.endian().ok()?;
    let sections = header.sections(endian, file).ok()?;
    let (mut definitions, link) = sections.gnu_verdef(endian, file).ok()??;
    let strings = sections.strings(endian, file, link).ok()?;
    let mut versions = Vec::new();
    while let Some((_, mut names)) = definitions.next().ok()? {
        versions.extend(str::from_utf8(names.next().ok()??.name(endian, strings).ok()?));
    }
    Some(versions)
}

fn is_later(version: &str) -> bool {
    fn parse(version: &str) -> Option<(&str, Vec<u32>)> {
        let (family, numbers) = version.rsplit_once('_')?;
        Some((family, numbers.split('.').map(|part| part.parse().ok()).collect::<Option<_>>()?))
    }
    let mut known = LAST_SYMBOL_VERSIONS.into_iter().filter_map(parse);
    parse(version).is_some_and(|given| known.any(|last| given.0 == last.0 && given.1 > last.1))
}
