use outboard::{Buffer, Kernel, Queue, Result, Shape, Source, Target, View};

fn elements_with_invalid_bit_patterns(queue: &Queue) {
    let _ = queue.alloc::<bool>(1); //~ E0277
    let _ = queue.alloc::<&u8>(1); //~ E0277
    let _ = queue.alloc::<(u8, u32)>(1); //~ E0277
}

fn device_memory_read_by_the_host(buffer: &Buffer<u8>) {
    let _ = buffer.as_slice(); //~ E0599
}

fn a_copy_between_types(queue: &Queue, to: &mut Buffer<u32>, from: &Buffer<f32>) {
    let _ = queue.copy(to, from); //~ E0277
}

fn a_write_through_a_shared_borrow(queue: &Queue, buffer: &Buffer<u8>, view: View<u8>) {
    let _ = queue.copy(buffer, &[1u8]); //~ E0277
    let _ = queue.fill(view, 1u8); //~ E0277
}

fn host_memory_as_an_argument(queue: &Queue, kernel: &Kernel, host: &[u8]) -> Result<()> {
    unsafe { queue.launch(kernel, Shape::covering(9), (host,)) } //~ E0277
}

fn a_callback_that_cannot_change_threads(queue: &Queue, count: std::rc::Rc<u8>) -> Result<()> {
    queue.call(move || drop(count)) //~ E0277
}

fn a_read_only_buffer_as_a_target(queue: &Queue, weights: &mut outboard::ReadOnly<u8>) {
    let _ = queue.fill(weights, 1u8); //~ E0277
}

fn host_memory_in_a_graph(capture: &mut outboard::Capture, buffer: &mut Buffer<u8>, host: &[u8]) {
    let _ = capture.copy(buffer, host); //~ E0277
}

struct Own;

impl Target<'static, Own> for &[u8] {} //~ E0277

impl Source<'static, u8> for Own {} //~ E0277

fn these_can_change_threads() {
    fn shared<T: Send + Sync>() {}
    shared::<(outboard::Device, outboard::Context, Queue, Buffer<u8>, outboard::Event)>();
    shared::<(outboard::Program, Kernel, outboard::Error, outboard::ViewMut<u8>)>();
    shared::<(outboard::ReadOnly<u8>, outboard::Capture, outboard::Graph, outboard::Scope)>();
}
