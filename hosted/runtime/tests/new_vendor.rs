//! A vendor is one crate and one line: all that is above the engine then serves its devices.

use outboard::{Device, Result};
use outboard_engine::loader::{LoadError, identify};
use outboard_engine::settings::Settings;
use outboard_engine::{backends, discovery};
use outboard_faults::Mock;

#[test]
fn a_new_vendor_is_found_named_used_and_given_its_own_images() -> Result<()> {
    backends::change(|all| all.insert(0, &Mock));

    let device = Device::best()?;
    assert_eq!((device.driver(), device.name()), ("mock", "Simulated device"));
    let queue = device.queue()?;
    assert_eq!(queue.download(&queue.upload(&[1, 2, 3])?)?, [1, 2, 3]);

    let setting = |name: &str| (name == "OUTBOARD_DRIVERS").then(|| "mock".into());
    assert_eq!(Settings::read(&setting).1, [""; 0]);

    let (device, mut image) =
        (discovery::devices(&Mock).unwrap()[0], std::fs::read("/bin/sh").unwrap());
    assert!(matches!(identify(device, &image), Err(LoadError::WrongDevice(_))));
    image[18..20].copy_from_slice(&Mock::MACHINE.to_le_bytes());
    assert_eq!(identify(device, &image).unwrap().backend().unwrap().facts().name, "mock");
    Ok(())
}
