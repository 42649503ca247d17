//! `olGet…Info` and `olGet…InfoSize`, written once for every kind of object. The values are in
//! `properties`.

use crate::objects::error::{Code, Result, refuse};
use crate::objects::handles::Handle;
use crate::ol::ffi::{Out, non_null};
use crate::ol::releases::Release;
use crate::ol::session::Session;
use core::ffi::c_void;

/// A kind of object that has properties.
pub(in crate::ol) trait Subject: Sized {
    fn find(session: &Session, handle: Handle) -> Result<Self>;

    /// `property` and the value are in the release's own numbers.
    fn property(&self, release: &Release, property: u32) -> Result<Value>;
}

/// A property's bytes.
pub(in crate::ol) struct Value(Vec<u8>);

macro_rules! values {
    ($($type:ty: |$value:ident| $bytes:expr;)*) => {$(
        impl From<$type> for Value {
            fn from($value: $type) -> Self {
                Self($bytes.into())
            }
        }
    )*};
}

values! {
    bool: |flag| [u8::from(flag)];
    u32: |number| number.to_ne_bytes();
    u64: |number| number.to_ne_bytes();
    Handle: |handle| handle.0.to_ne_bytes();
    &[Handle]: |handles| handles.iter().flat_map(|it| it.0.to_ne_bytes()).collect::<Vec<_>>();
    [u32; 3]: |sides| sides.map(u32::to_ne_bytes).concat();
    &str: |text| [text.as_bytes(), &[0]].concat();
}

pub(super) fn no_such(what: &str, property: u32) -> Result<Value> {
    Err(Code::InvalidEnumeration.because(format_args!("{what} has no property {property}")))
}

/// # Safety
///
/// `out` is null, or has `room` bytes.
pub(in crate::ol) unsafe fn value<S: Subject>(
    session: &Session,
    subject: Handle,
    property: u32,
    room: usize,
    out: *mut c_void,
) -> Result<()> {
    if room == 0 {
        refuse!(InvalidSize, "PropSize is 0");
    }
    let subject = S::find(session, subject)?;
    non_null(out, "PropValue")?;
    let Value(bytes) = subject.property(session.release, property)?;
    if room < bytes.len() {
        refuse!(InvalidSize, "the property has {} bytes, and PropSize is {room}", bytes.len());
    }
    // SAFETY: the caller's promise, and the bytes fit.
    unsafe { out.cast::<u8>().copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
    Ok(())
}

pub(in crate::ol) fn size<S: Subject>(
    session: &Session,
    subject: Handle,
    property: u32,
    out: Out<'_, usize>,
) -> Result<()> {
    let subject = S::find(session, subject)?;
    out.required("PropSizeRet")?.write(subject.property(session.release, property)?.0.len());
    Ok(())
}
