//! Must fail to link, which shows that the check can fail.
#![no_std]
#![no_main]

fn first(bytes: &[u8]) -> u8 {
    bytes[0]
}

outboard_link_check::keep![first];
