//! Recording, following, timing and waiting for events.

use super::call::call;
use super::pointers::output;
use super::status::ob_status;
use super::types::{from_c, ob_event, ob_stream, to_c};
use crate::objects::error::refuse;
use crate::objects::event::Event;
use std::sync::Arc;

/// The flag of ob_event_record for an event that ob_event_elapsed can take.
pub const OB_EVENT_TIMED: u32 = 1;

/// Makes an event behind the stream's work so far. `flags` is 0 or OB_EVENT_TIMED.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ob_event_record(
    stream: *mut ob_stream,
    flags: u32,
    event: *mut *mut ob_event,
) -> ob_status {
    call("ob_event_record", |runtime| {
        let handle = from_c(stream);
        // SAFETY: the header's terms.
        let (stream, out) = (runtime.streams.get(handle)?, unsafe { output(event, "event") }?);
        if flags & !OB_EVENT_TIMED != 0 {
            refuse!(InvalidEnumeration, "an event has no flags {flags:#x}");
        }
        out.write(to_c(runtime.events.add(Arc::new(Event::record(&stream, handle, flags != 0)?))));
        Ok(())
    })
}

/// Destroys an event without waiting. Streams that follow it still do.
#[unsafe(no_mangle)]
pub extern "C" fn ob_event_destroy(event: *mut ob_event) -> ob_status {
    call("ob_event_destroy", |runtime| runtime.events.remove(from_c(event)).map(drop))
}

/// Waits until the work before the event has completed.
#[unsafe(no_mangle)]
pub extern "C" fn ob_event_wait(event: *mut ob_event) -> ob_status {
    call("ob_event_wait", |runtime| {
        runtime.events.get(from_c(event))?.wait()?;
        runtime.live_streams.flush_deferred_frees()
    })
}

/// Tells whether the work before the event has completed, without waiting.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ob_event_query(event: *mut ob_event, done: *mut bool) -> ob_status {
    call("ob_event_query", |runtime| {
        // SAFETY: the header's terms.
        let (event, out) = (runtime.events.get(from_c(event))?, unsafe { output(done, "done") }?);
        out.write(event.poll()?);
        Ok(())
    })
}

/// Waits for two timed events of one device, and gives the time between them: 0 if `end` came first.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ob_event_elapsed(
    start: *mut ob_event,
    end: *mut ob_event,
    nanoseconds: *mut u64,
) -> ob_status {
    call("ob_event_elapsed", |runtime| {
        let (start, end) = (runtime.events.get(from_c(start))?, runtime.events.get(from_c(end))?);
        // SAFETY: the header's terms.
        unsafe { output(nanoseconds, "nanoseconds") }?.write(start.until(&end, "OB_EVENT_TIMED")?);
        Ok(())
    })
}

/// Holds back the stream's later work until the event has completed. The event may be of any device; if
/// the driver cannot order the two devices, this call waits for it.
#[unsafe(no_mangle)]
pub extern "C" fn ob_stream_follow(stream: *mut ob_stream, event: *mut ob_event) -> ob_status {
    call("ob_stream_follow", |runtime| {
        let stream = runtime.streams.get(from_c(stream))?;
        runtime.events.get(from_c(event))?.hold_back(&stream)
    })
}

versioned!(ob_event_record ob_event_destroy ob_event_wait ob_event_query ob_event_elapsed ob_stream_follow);
