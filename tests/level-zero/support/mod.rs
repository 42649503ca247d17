//! What the test programs share.

#![allow(dead_code, reason = "each program uses a part")]

pub mod control;
pub mod images;
