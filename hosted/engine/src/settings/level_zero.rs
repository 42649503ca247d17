//! The settings of LLVM's Level Zero plugin, in the terms of the core's heap and executor.

use super::kinds::{Kind, or_zero, size_in, switch};
use super::reader::Reader;
use outboard_core::executor::Tuning;
use outboard_core::heap::{Pool, PoolSettings};

const MIB: u64 = 1 << 20;
const POOL_NAME: &str = "LIBOMPTARGET_LEVEL_ZERO_MEMORY_POOL";
const STAGING_NAME: &str = "LIBOMPTARGET_LEVEL_ZERO_STAGING_BUFFER_SIZE";
/// LLVM has the same limit.
const LARGEST_STAGING: u64 = 16 * MIB;

const POOLS: Kind<Pools> = Kind(
    pools,
    "0, or all, device, host or shared, each with up to three numbers: the largest pooled allocation \
     in MiB, the allocations in a block, and the pool's size in MiB, as in device,8,4,1024,host,0",
);
const STAGING: Kind<u64> =
    Kind(|text| size_in(or_zero(text), 10), "a number of KiB, or a size such as 64K or 2M");
const WAITS: Kind<bool> = Kind(waits, "sync, async, async_ordered or inorder");

/// The numbers that follow a kind of memory.
#[derive(Clone, Copy, Debug)]
struct Limits {
    largest: u64,
    capacity: u64,
    size: u64,
}

impl Limits {
    /// LLVM's, for the numbers that are left out.
    const DEFAULT: Self = Self { largest: MIB, capacity: 4, size: 256 * MIB };
}

#[derive(Debug, Default)]
struct Pools {
    is_off: bool,
    all: Option<Limits>,
    device: Option<Limits>,
    host: Option<Limits>,
    shared: Option<Limits>,
}

fn pools(text: &str) -> Option<Pools> {
    let mut pools = Pools { is_off: switch(text) == Some(false), ..Pools::default() };
    let mut fields = text.split(',').map(str::trim).peekable();
    while let Some(kind) = fields.next().filter(|_| !pools.is_off) {
        let mut numbers = Vec::new();
        let is_word = |field: &str| field.starts_with(char::is_alphabetic);
        while let Some(number) = fields.next_if(|field| !is_word(or_zero(field))) {
            numbers.push(or_zero(number));
        }
        let mut limits = Limits::DEFAULT;
        for (place, number) in numbers.into_iter().enumerate().filter(|it| !it.1.is_empty()) {
            match place {
                0 => limits.largest = size_in(number, 20)?,
                1 => limits.capacity = number.parse().ok().filter(|&count| count != 0)?,
                2 => limits.size = size_in(number, 20).filter(|&size| size != 0)?,
                _ => return None,
            }
        }
        *match kind {
            "all" => &mut pools.all,
            "device" => &mut pools.device,
            "host" => &mut pools.host,
            "shared" => &mut pools.shared,
            _ => return None,
        } = Some(limits);
    }
    Some(pools)
}

/// Our queues are always in order, which every asynchronous mode allows.
fn waits(text: &str) -> Option<bool> {
    match &*text.replace(['_', '-', ' '], "") {
        "sync" | "synchronous" => Some(true),
        "async" | "asynchronous" | "asyncordered" | "inorder" => Some(false),
        _ => None,
    }
}

#[derive(Debug)]
pub(super) struct LevelZero {
    pools: Pools,
    staging: Option<u64>,
    waits: bool,
}

impl LevelZero {
    pub(super) fn read(reader: &mut Reader<'_>) -> Self {
        let pools = reader.get(POOL_NAME, POOLS).unwrap_or_default();
        if pools.all.is_some() && pools.device.or(pools.host).or(pools.shared).is_some() {
            reader.warnings.push(format!(
                "{POOL_NAME} has both `all` and a kind of memory: as in LLVM, only `all` counts"
            ));
        }
        let staging = reader.get(STAGING_NAME, STAGING);
        if let Some(bytes) = staging.filter(|&bytes| bytes > LARGEST_STAGING) {
            reader.warnings.push(format!(
                "{STAGING_NAME} asks for {} KiB and gets the most, {} KiB: a plain number counts KiB, not bytes",
                bytes >> 10,
                LARGEST_STAGING >> 10
            ));
        }
        Self {
            pools,
            staging: staging.map(|bytes| bytes.min(LARGEST_STAGING)),
            waits: reader.get("LIBOMPTARGET_LEVEL_ZERO_COMMAND_MODE", WAITS).unwrap_or(false),
        }
    }

    pub(super) fn tune(&self, tuning: &mut Tuning) {
        tuning.synchronous |= self.waits;
        if let Some(bytes) = self.staging {
            // A queue's buffer is used in halves, and each half starts a cache line.
            tuning.staging_bytes = 2 * bytes.next_multiple_of(64) as u32;
            tuning.largest_staged = bytes;
        }
    }

    pub(super) fn configure(&self, pool: Pool, settings: &mut PoolSettings) {
        let Pools { is_off, all, device, host, shared } = self.pools;
        let limits = match pool {
            _ if is_off => return settings.largest_pooled = 0,
            Pool::Device => all.or(device),
            Pool::Host => all.or(host),
            Pool::Shared => all.or(shared),
            // LLVM's numbers leave its scratch and zeroed pools alone too.
            _ => None,
        };
        if let Some(Limits { largest, capacity, size }) = limits {
            // Small allocations share blocks of one size. Were that sized for the largest, the usual
            // `device,128,64,16384` would take 8 GiB for the first byte.
            settings.block_capacity = largest.min(MIB).saturating_mul(capacity).min(size);
            (settings.largest_pooled, settings.cache_cap) = (largest, size);
        }
    }
}
