//! What the Level Zero driver reads of an image: OpenMP's container, and the SPIR-V in it.

#![no_main]

// The readers are private to the driver, which calls them only on an open device.
#[allow(dead_code, unused_imports, reason = "the driver uses more of them")]
#[path = "../../../hosted/drivers/level-zero/src/image.rs"]
mod image;
#[allow(dead_code, unused_imports, reason = "as above")]
#[path = "../../../hosted/drivers/level-zero/src/spirv/mod.rs"]
mod spirv;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let alternatives = image::alternatives(bytes).unwrap_or_default();
    let parts = alternatives.iter().flat_map(|alternative| &alternative.parts);
    for module in parts.filter_map(|part| image::spirv_of(part)) {
        let signatures = spirv::signatures(module);
        for layout in signatures.values().flatten().map(|parameter| parameter.layout()) {
            assert!(layout.size > 0 && layout.align.is_power_of_two());
        }
        if let Some(exported) = spirv::with_variables_exported(module) {
            assert_eq!(spirv::signatures(&exported), signatures);
            assert_eq!(spirv::with_variables_exported(&exported), None);
        }
    }
});
