//! ELF, PTX, bitcode and SPIR-V images, bare and in LLVM's offload container.

#![no_main]

use outboard_engine::Image;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(image) = Image::read(bytes) else { return };
    let inside = |part: &[u8]| {
        let (whole, part) = (bytes.as_ptr_range(), part.as_ptr_range());
        part.is_empty() || whole.start <= part.start && part.end <= whole.end
    };
    assert!(!image.bytes.is_empty() && inside(image.bytes));
    image.fit(outboard_engine::discovery::devices_of("cpu").unwrap()[0]);
    for name in image.symbols().iter().take(4) {
        image.uses(name);
    }
    assert!(image.variables("").iter().all(|(_, initial)| inside(initial)));
});
