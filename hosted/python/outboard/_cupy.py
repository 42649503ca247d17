"""Makes Outboard's heap CuPy's allocator."""

from . import _library


def use_for_cupy() -> None:
    """Makes CuPy allocate from Outboard's heap. Arrays that exist stay in CuPy's own pool."""
    import cupy

    current_stream = cupy.cuda.get_current_stream

    # CuPy's allocator of C functions is not told the stream, and cannot fail.
    def allocate(size: int, device: int) -> int:
        address: int = _library.allocate(size, device, current_stream(device).ptr)
        if address:
            return address
        refusal = _library.last_refusal()
        if isinstance(refusal, MemoryError):
            raise cupy.cuda.memory.OutOfMemoryError(size, -1) from refusal
        raise refusal

    cupy.cuda.set_allocator(cupy.cuda.PythonFunctionAllocator(allocate, _library.free).malloc)
    cupy.get_default_memory_pool().free_all_blocks()
