//! Another library's work on our memory, through the handles of the Rust interface.

use std::ptr::null_mut;

use outboard::Device;
use outboard_level_zero_sys::*;

use crate::Ending::Leak;
use crate::gpu::{DISCRETE, api};

// The Rust interface leaves its devices open at exit, which the leak checker counts.
checks!(a_dropped_buffer_outlasts_another_librarys_work.ends(Leak));

fn a_dropped_buffer_outlasts_another_librarys_work() {
    const LEN: usize = 4096;
    let device = Device::of_driver("level-zero").unwrap()[DISCRETE];
    let (queue, other) = (device.queue().unwrap(), device.queue().unwrap());
    let buffer = queue.alloc::<u8>(LEN).unwrap();
    let (address, list) = (buffer.raw().unwrap(), queue.raw().unwrap());
    // From here on Outboard has no work of its own on the queue.
    queue.wait().unwrap();

    let (api, context) = (api(), device.raw().unwrap().context);
    let of_pool = ze_event_pool_desc_t {
        stype: ZE_STRUCTURE_TYPE_EVENT_POOL_DESC,
        flags: ZE_EVENT_POOL_FLAG_HOST_VISIBLE,
        count: 1,
        ..Default::default()
    };
    let of_event = ze_event_desc_t { stype: ZE_STRUCTURE_TYPE_EVENT_DESC, ..Default::default() };
    let (mut pool, mut gate, pattern) = (null_mut(), null_mut(), [0xEEu8]);
    // SAFETY: the handles are live, the fill is of the buffer, and the other pointers are to locals.
    let results = unsafe {
        [
            api.zeEventPoolCreate(context as _, &of_pool, 0, null_mut(), &mut pool),
            api.zeEventCreate(pool, &of_event, &mut gate),
            api.zeCommandListAppendWaitOnEvents(list as _, 1, &mut gate),
            api.zeCommandListAppendMemoryFill(
                list as _,
                address as _,
                pattern.as_ptr().cast(),
                1,
                LEN,
                null_mut(),
                0,
                null_mut(),
            ),
        ]
    };
    assert_eq!(results, [ZE_RESULT_SUCCESS; 4]);
    drop(buffer);

    let later = [(); 8].map(|()| other.upload(&[7u8; LEN]).unwrap());
    other.wait().unwrap();
    // SAFETY: the event is live.
    assert_eq!(unsafe { api.zeEventHostSignal(gate) }, ZE_RESULT_SUCCESS);
    queue.wait().unwrap();
    later.iter().for_each(|it| assert_eq!(other.download(it).unwrap(), [7; LEN]));
    assert_eq!(other.alloc::<u8>(LEN).unwrap().raw().unwrap(), address, "it was never given back");
}
