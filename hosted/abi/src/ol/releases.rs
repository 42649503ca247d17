//! What differs between the releases of liboffload that are served.
//!
//! The rest of this front end speaks in the numbers of `ffi`, which are the newest release's.

use super::ffi::{backend, device};

/// How `olLaunchKernel` is given a kernel's arguments.
#[derive(Clone, Copy)]
pub(super) enum KernelArguments {
    /// As one structure.
    Packed,
    /// As a pointer and a size for each, after a list of properties.
    Listed,
}

pub(super) struct Release {
    pub(super) major: u32,
    /// Whether `olInit` takes the platforms to start.
    pub(super) init_takes_platforms: bool,
    /// Whether `olMemcpy` and `olLaunchKernel` end in an event to fill.
    pub(super) work_gives_events: bool,
    /// Whether `olCreateEvent` and `olMemUnregister` take flags.
    pub(super) takes_flags: bool,
    pub(super) kernel_arguments: KernelArguments,
    /// The back ends that it knows, in the order of its own numbers.
    backends: &'static [u32],
    device_properties: Numbering,
    /// How many properties a queue has, and how many an event has.
    pub(super) queue_properties: u32,
    pub(super) event_properties: u32,
    /// Functions that no other of these releases has.
    pub(super) own_functions: &'static [&'static str],
}

/// How a release numbers the values of an enumeration.
enum Numbering {
    /// As we do, and it has this many.
    First(u32),
    /// It has these, in this order.
    Only(&'static [u32]),
}

const FIVE_BACKENDS: &[u32] =
    &[backend::UNKNOWN, backend::CUDA, backend::AMDGPU, backend::LEVEL_ZERO, backend::HOST];

pub(super) static ALL: [Release; 3] = [
    Release {
        major: 21,
        init_takes_platforms: false,
        work_gives_events: true,
        takes_flags: false,
        kernel_arguments: KernelArguments::Packed,
        backends: &[backend::UNKNOWN, backend::CUDA, backend::AMDGPU, backend::HOST],
        device_properties: Numbering::Only(&[
            device::TYPE,
            device::PLATFORM,
            device::NAME,
            device::VENDOR,
            device::DRIVER_VERSION,
            device::MAX_WORK_GROUP_SIZE_PER_DIMENSION,
        ]),
        queue_properties: 1,
        event_properties: 1,
        own_functions: &["olWaitQueue", "olWaitEvent"],
    },
    Release {
        major: 22,
        init_takes_platforms: false,
        work_gives_events: false,
        takes_flags: false,
        kernel_arguments: KernelArguments::Packed,
        backends: FIVE_BACKENDS,
        device_properties: Numbering::First(29),
        queue_properties: 2,
        event_properties: 2,
        own_functions: &[],
    },
    Release {
        major: 23,
        init_takes_platforms: true,
        work_gives_events: false,
        takes_flags: true,
        kernel_arguments: KernelArguments::Listed,
        backends: FIVE_BACKENDS,
        device_properties: Numbering::First(33),
        queue_properties: 2,
        event_properties: 2,
        own_functions: &[
            "olQueryQueue",
            "olMemAllocAligned",
            "olMemPrefetch",
            "olGetEventElapsedTime",
            "olGetKernelMaxCooperativeGroupCount",
            "olPlatformRegisterRPCCallback",
        ],
    },
];

/// The release of a program that asks for Outboard by its own name. It can never change, because
/// such a program records no version.
pub(super) static UNDER_OUR_NAME: &Release = &ALL[1];

impl Release {
    /// Its number for one of our back ends. One that it does not know is the unknown one.
    pub(super) fn backend(&self, ours: u32) -> u32 {
        self.backends.iter().position(|&it| it == ours).map_or(backend::UNKNOWN, |at| at as u32)
    }

    /// Our number for one of its properties of a device.
    pub(super) fn device_property(&self, theirs: u32) -> Option<u32> {
        match self.device_properties {
            Numbering::First(count) => (theirs < count).then_some(theirs),
            Numbering::Only(ours) => ours.get(theirs as usize).copied(),
        }
    }
}

#[cfg(test)]
mod tests {
    use outboard_engine::llvm_releases::LlvmRelease;

    #[test]
    fn each_release_that_has_a_link_has_a_row() {
        let linked = LlvmRelease::ALL.iter().filter(|it| it.liboffload_is_served);
        assert!(linked.map(|it| it.major).eq(super::ALL.iter().map(|it| it.major)));
    }
}
