//! Which GPUs can run an image.

use outboard_backend::Format;

/// Ranks an image for a device: higher is better, and `None` means that it cannot run there.
///
/// A cubin runs on GPUs that are at least as new and have the same major version. PTX runs on any
/// GPU that is at least as new. A suffix restricts either to one architecture (`sm_90a`) or one
/// family (`sm_100f`).
pub(crate) fn fit(format: Format, image: &str, device: &str) -> Option<u32> {
    let number = |name: &str| {
        name.strip_prefix("sm_")?.trim_end_matches(char::is_alphabetic).parse::<u32>().ok()
    };
    let (built, found) = (number(image)?, number(device)?);
    match format {
        _ if built > found || image.ends_with('a') && built != found => None,
        _ if image.ends_with('f') && built / 10 != found / 10 => None,
        Format::Elf => (built / 10 == found / 10).then_some(1000 + built),
        Format::Ptx | Format::Bitcode => Some(built),
        Format::Spirv | Format::Opaque => None,
    }
}

#[cfg(test)]
mod tests {
    use outboard_backend::Format;

    #[test]
    fn a_cubin_of_the_same_generation_beats_ptx() {
        let fit = |format, image| super::fit(format, image, "sm_86");
        assert!(
            fit(Format::Elf, "sm_86") > fit(Format::Elf, "sm_80")
                && fit(Format::Elf, "sm_80") > fit(Format::Ptx, "sm_86")
        );
        assert!(fit(Format::Ptx, "sm_50").is_some());
        assert_eq!(
            [
                fit(Format::Elf, "sm_75"),
                fit(Format::Elf, "sm_89"),
                fit(Format::Ptx, "sm_90"),
                fit(Format::Ptx, "sm_80a")
            ],
            [None; 4]
        );
        let family = |device| super::fit(Format::Ptx, "sm_100f", device);
        assert_eq!((family("sm_103"), family("sm_120")), (Some(100), None));
    }
}
