use outboard::{Buffer, Kernel, Pinned, Queue, Result, Shape, Thread};

fn host_memory_written_during_an_upload(queue: &Queue, buffer: &mut Buffer<u8>) -> Result<()> {
    let mut host = vec![0; 9];
    queue.scope(|scope| {
        scope.copy(buffer, &host)?;
        host[0] = 1; //~ E0502
        Ok(())
    })
}

fn host_memory_read_during_a_download(queue: &Queue, buffer: &Buffer<u8>) -> Result<u8> {
    let mut host = vec![0; 9];
    queue.scope(|scope| {
        scope.copy(&mut host, buffer)?;
        Ok(host[0]) //~ E0502
    })
}

fn host_memory_dropped_during_a_copy(queue: &Queue, buffer: &mut Buffer<u8>) -> Result<()> {
    queue.scope(|scope| {
        let host = vec![0; 9];
        scope.copy(buffer, &host) //~ E0597
    })
}

fn host_memory_in_two_copies(queue: &Queue, buffer: &Buffer<u8>, host: &mut [u8]) -> Result<()> {
    queue.scope(|scope| {
        scope.copy(&mut *host, buffer)?;
        scope.copy(&mut *host, buffer) //~ E0499
    })
}

fn a_scope_kept_after_its_wait(queue: &Queue) {
    let _ = queue.scope(|scope| Ok(scope)); //~ lifetime
}

fn a_pinned_buffer_copied_into_while_read(queue: &Queue, pinned: &mut Buffer<u8, Pinned>) -> Result<u8> {
    let host = pinned.as_slice()?;
    queue.fill(&mut *pinned, 1)?; //~ E0502
    Ok(host[0])
}

fn a_pinned_buffer_copied_from_while_written(queue: &Queue, pinned: &mut Buffer<u8, Pinned>) -> Result<()> {
    let host = pinned.as_mut_slice()?;
    queue.download(&*pinned)?; //~ E0502
    host[0] = 1;
    Ok(())
}

fn a_pinned_buffer_dropped_under_its_slice(pinned: Buffer<u8, Pinned>) -> Result<u8> {
    let host = pinned.as_slice()?;
    drop(pinned); //~ E0505
    Ok(host[0])
}

fn a_buffer_forgotten_under_its_view(queue: &Queue, mut buffer: Buffer<u8>) -> Result<()> {
    let view = buffer.slice_mut(..)?;
    std::mem::forget(buffer); //~ E0505
    queue.fill(view, 0)
}

fn a_buffer_moved_to_a_second_queue_under_its_view(first: &Queue, second: &Queue) -> Result<()> {
    let mut buffer = first.alloc::<u8>(9)?;
    let view = buffer.slice(..)?;
    second.acquire(&mut buffer)?; //~ E0502
    first.download(view).map(drop)
}

fn a_copy_onto_itself(queue: &Queue, mut buffer: Buffer<u8>) -> Result<()> {
    queue.copy(&mut buffer, &buffer) //~ E0502
}

fn an_argument_both_read_and_written(queue: &Queue, kernel: &Kernel, mut buffer: Buffer<u8>) -> Result<()> {
    unsafe { queue.launch(kernel, Shape::covering(9), (&mut buffer, &buffer)) } //~ E0502
}

fn a_mapped_slice_touched(queue: &Queue, mut host: [u8; 9]) -> Result<u8> {
    queue.map(&mut host, |_| Ok(host[0])) //~ E0502
}

fn a_view_kept_after_its_region(queue: &Queue, host: &[u8]) {
    let _ = queue.map(host, |view| Ok(view)); //~ lifetime
}

fn a_slice_dropped_while_pinned(queue: &Queue, mut host: Vec<u8>) -> Result<()> {
    queue.context().pin(&mut host, |_| Ok(drop(host))) //~ E0505
}

fn a_callback_that_borrows(queue: &Queue) -> Result<()> {
    let mut done = false;
    queue.call(|| done = true) //~ E0373
}

fn a_launch_outside_unsafe(queue: &Queue, kernel: &Kernel) -> Result<()> {
    queue.launch(kernel, Shape::covering(9), ()) //~ E0133
}

fn a_kernel_that_keeps_its_slice(queue: &Queue) -> Result<Kernel> {
    fn keep(_: Thread, _: &'static [u8]) {}
    Kernel::from_fn(queue.device(), keep) //~ E0277
}

fn a_buffer_split_under_its_view(queue: &Queue, mut buffer: Buffer<u8>) -> Result<()> {
    let view = buffer.slice_mut(..)?;
    let _back = buffer.split_off(1)?; //~ E0499
    queue.fill(view, 0)
}

fn a_read_only_buffer_written(mut weights: outboard::ReadOnly<u8, Pinned>) -> Result<()> {
    weights.slice_mut(..)?; //~ E0596
    weights.as_mut_slice()?; //~ E0596
    weights.split_off(1).map(drop) //~ E0596
}

fn a_buffer_written_again_under_its_reader(weights: outboard::ReadOnly<u8, Pinned>) -> Result<u8> {
    let host = weights.as_slice()?;
    let _buffer = weights.try_into_buffer(); //~ E0505
    Ok(host[0])
}

fn a_replay_into_what_the_host_reads(queue: &Queue, graph: &outboard::Graph, mut pinned: Buffer<u8, Pinned>) -> Result<u8> {
    let host = pinned.as_slice()?;
    queue.replay(graph, &mut pinned)?; //~ E0502
    Ok(host[0])
}

fn host_memory_dropped_before_it_is_put_back(queue: &Queue, buffer: &Buffer<u8>) -> Result<()> {
    queue.try_scope(|scope| {
        let mut host = vec![0; 9];
        scope.copy(&mut host, buffer) //~ E0597
    })
}

fn a_view_kept_in_an_error(queue: &Queue, host: &[u8]) {
    struct Kept<'a>(Option<outboard::View<'a, u8>>);
    impl From<outboard::Error> for Kept<'_> {
        fn from(_: outboard::Error) -> Self {
            Self(None)
        }
    }
    let _ = queue.try_map(host, |view| Err::<(), _>(Kept(Some(view)))); //~ lifetime
}

fn a_captured_launch_outside_unsafe(capture: &mut outboard::Capture, kernel: &Kernel) -> Result<()> {
    capture.launch(kernel, Shape::covering(9), ()) //~ E0133
}
